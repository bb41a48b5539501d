"""Detection and redaction of local paths in config values and labels."""

import re
from typing import Any

import pandas as pd

from relage.hashing import hash_bytes
from relage.settings.job import PATH_KEYS

PATH_KEY = re.compile(r"(?<![a-z])(root|dir|dirpath|directory|path|file|filename|labels|weights):")
PATH_VALUE = re.compile(
    r"""
      ^(~(?!\d)|\.{0,2}/) | \\ | :/ | \w/(\w|$)
    | \.(jpe?g|png|bmp|gif|tiff?|webp|hei[cf]|hif|avif|mp4|mov|csv|tsv|txt|xlsx?|json|ya?ml|pdf
        |docx?|zip|py|pth?|bin|ckpt|onnx|np[yz]|safetensors)\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
TAG_LENGTH = 6


def is_path(text: str) -> bool:
    """Return whether `text` contains a directory separator or a common file extension."""
    return bool(PATH_VALUE.search(text))


def make_tag(text: str) -> str:
    """Return a short hash that distinguishes values without showing them."""
    return hash_bytes(text.encode(errors="backslashreplace"))[:TAG_LENGTH]


def redact_path(key: str, value: str) -> str:
    """Replace `value` with `path-<hash>` if it or its dotted config `key` denotes a path."""
    if key.endswith(("_target_", "monitor")) or value.startswith("hf-hub:") or value == "null":
        return value
    # The value of an override can be a mapping, as in data={root:images}.
    has_path_key = key in PATH_KEYS or PATH_KEY.search(f"{key}: {value}")
    return f"path-{make_tag(value)}" if has_path_key or is_path(value) else value


def redact_config(config: Any, key: str = "") -> Any:
    """Apply `redact_path` to every string in a nested config."""
    if isinstance(config, dict):
        return {
            name: redact_config(value, f"{key}.{name}".lstrip("."))
            for name, value in config.items()
        }
    if isinstance(config, list):
        return [redact_config(value, key) for value in config]
    return redact_path(key, config) if isinstance(config, str) else config


def redact_reasons(reasons: pd.Series) -> pd.Series:
    """Reduce each skip reason, `category: detail`, to its category. A detail can name a file."""
    categories = reasons.map(lambda reason: reason.partition(":")[0])
    return categories.mask(categories.map(is_path).astype(bool), "other")
