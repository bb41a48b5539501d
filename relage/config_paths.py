"""The directories of the built-in config files."""

from relage.provenance import PACKAGE_DIRECTORY

# A wheel has both directories inside the package, and a checkout has them beside it.
CONFIG_ROOT = (
    PACKAGE_DIRECTORY if (PACKAGE_DIRECTORY / "conf").is_dir() else PACKAGE_DIRECTORY.parent
)
CONF, EXPERIMENTS = CONFIG_ROOT / "conf", CONFIG_ROOT / "experiments"
