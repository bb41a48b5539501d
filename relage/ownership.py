"""Ownership of outputs: relage replaces only what it wrote, and never an input of the command.

A command that writes one named file calls `check_output_file`. A command that writes a directory
goes through `OutputDirectory`, which records each file that it publishes in a manifest.
"""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from relage.atomic_io import PRIVATE_FILE_MODE, atomic_write
from relage.errors import RelageError
from relage.hashing import hash_file

MANIFEST = ".relage-outputs.json"
STAGING_PREFIX = ".relage-staging-"


def check_output_file(path: Path, inputs: Iterable[Path], *, overwrite: bool) -> None:
    """Raise `RelageError` unless the command may write the file that the user named.

    Args:
        path: The output file.
        inputs: The files that the command reads. Iterated only if `path` exists.
        overwrite: Whether the user passed `--overwrite`, which never applies to an input.
    """
    if not path.exists(follow_symlinks=False):
        return
    _reject_inputs([path], inputs)
    if not path.is_file():
        raise RelageError(f"{path} exists and is not a regular file. Choose another output path.")
    if not overwrite:
        raise RelageError(f"{path} exists. Choose another output path, or pass --overwrite.")


@dataclass(frozen=True)
class OutputDirectory:
    """A directory that may hold a user's files beside relage's.

    Args:
        path: The directory, which need not exist.
        inputs: The files that the command reads.
        overwrite: Whether to replace files that relage wrote and that were modified since.
        find_legacy_files: Returns relage's files in a directory that has no manifest.
    """

    path: Path
    inputs: Sequence[Path] = ()
    overwrite: bool = False
    find_legacy_files: Callable[[Path], Iterable[Path]] = lambda _: ()

    def check_patterns(self, patterns: Sequence[str]) -> None:
        """Raise `RelageError` unless all that matches the glob `patterns` may be replaced."""
        matches = [path for pattern in patterns for path in sorted(self.path.glob(pattern))]
        self._check_paths(matches, self._read_manifest())

    @contextmanager
    def stage_files(
        self, *, replaces: Sequence[str] = (), private: Sequence[str] = (), last: str = ""
    ) -> Iterator[Path]:
        """Yield an empty staging directory, and publish its files if the block succeeds.

        Either every file may be published, or `RelageError` is raised and none is.

        Args:
            replaces: Glob patterns. Matching files of relage's are deleted, even if not restaged.
            private: Glob patterns of the files that only their owner may read.
            last: The file that marks the output as complete: deleted first, and published last.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=STAGING_PREFIX, dir=self.path) as name:
            staging_directory = Path(name)
            yield staging_directory
            for pattern in private:
                for file in staging_directory.glob(pattern):
                    file.chmod(PRIVATE_FILE_MODE)
            self._publish_files(staging_directory, replaces, last)

    def remove_staging_directories(self) -> None:
        """Delete what a killed process left. The caller must be the directory's only writer."""
        for directory in self.path.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(directory, ignore_errors=True)

    def _publish_files(self, staging_directory: Path, replaces: Sequence[str], last: str) -> None:
        files = sorted(path for path in staging_directory.rglob("*") if path.is_file())
        staged = {str(file.relative_to(staging_directory)): hash_file(file) for file in files}
        manifest = self._read_manifest()
        replaced = {name for name in manifest if name in staged or _matches_any(name, replaces)}
        self._check_paths([self.path / name for name in sorted({*staged, *replaced})], manifest)
        # In this order, the manifest lists every file of relage's wherever the process is killed.
        self._write_manifest(manifest)
        for name in sorted(replaced, key=lambda name: name != last):
            (self.path / name).unlink(missing_ok=True)
        self._write_manifest({name: manifest[name] for name in manifest.keys() - replaced} | staged)
        for name in sorted(staged, key=lambda name: name == last):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).move(self.path / name)
        for subdirectory in {(self.path / name).parent for name in replaced} - {self.path}:
            with suppress(OSError):  # not empty
                subdirectory.rmdir()

    def _check_paths(self, paths: list[Path], manifest: dict[str, str]) -> None:
        parents = {path.parent for path in paths if path.parent.is_file()}
        existing = [path for path in [*paths, *parents] if path.exists(follow_symlinks=False)]
        _reject_inputs(existing, self.inputs)
        for path in existing:
            name = str(path.relative_to(self.path))
            if path.is_dir() and name not in manifest:
                has_listed_file = any(listed.startswith(f"{name}/") for listed in manifest)
                if has_listed_file or not any(path.iterdir()):
                    continue
            if name not in manifest or not path.is_file():
                raise RelageError(
                    f"{path} exists, and relage did not write it. "
                    "Move it, or choose another output directory."
                )
            if not self.overwrite and hash_file(path) != manifest[name]:
                raise RelageError(
                    f"{path} was modified after relage wrote it. Move it, choose another output "
                    "directory, or pass overwrite=true (--overwrite for `relage report`)."
                )

    def _read_manifest(self) -> dict[str, str]:
        """Return the digest of each file that relage wrote, by relative path."""
        file = self.path / MANIFEST
        if not file.exists():
            files = self.find_legacy_files(self.path)
            return {str(path.relative_to(self.path)): hash_file(path) for path in files}
        try:
            entries = json.loads(file.read_bytes()).items()
        except (ValueError, AttributeError) as error:
            raise RelageError(f"{file} is damaged. Restore or delete it.") from error
        root = self.path.resolve()
        return {
            name: digest
            for name, digest in entries
            if ".." not in PurePath(name).parts and (root / name).is_relative_to(root)
        }

    def _write_manifest(self, manifest: dict[str, str]) -> None:
        with atomic_write(self.path / MANIFEST) as temp_path:
            temp_path.write_text(json.dumps(manifest, indent=2, sort_keys=True))


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(PurePath(name).full_match(pattern) for pattern in patterns)


def _reject_inputs(outputs: list[Path], inputs: Iterable[Path]) -> None:
    output_by_identity = {_get_identity(path): path for path in outputs if path.exists()}
    for path in inputs if output_by_identity else ():
        with suppress(OSError):  # the command reports a missing input itself
            if output := output_by_identity.get(_get_identity(path)):
                raise RelageError(
                    f"{output} is an input of this command, and would be replaced. "
                    "Choose another output location."
                )


def _get_identity(path: Path) -> tuple[int, int, int]:
    """Identify a directory entry, however its path is spelled.

    The parent's inode is included because runs hard-link their backbone files, and
    replacing one link leaves the others intact.
    """
    status = path.stat()
    return status.st_dev, status.st_ino, path.resolve().parent.stat().st_ino
