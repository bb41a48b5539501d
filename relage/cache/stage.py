"""Stages, and the cache that computes each of them once."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from relage.allocator import trim_heap
from relage.atomic_io import make_private_directory
from relage.cache.keys import compute_cache_key, describe_stage
from relage.cache.storage import (
    PARTIAL_SUFFIX,
    STAGES,
    FileLocks,
    commit_entry,
    get_cache_directory,
    verify_entry,
)
from relage.console import console


@dataclass(frozen=True)
class CachedFile:
    """A file that a stage wrote. Later stages' keys include its digest, not its path."""

    path: Path = field(compare=False)
    digest: str


StageOutputs = dict[str, CachedFile]
Watcher = Callable[[Path], AbstractContextManager[Any]]


class Stage(ABC):
    """A frozen dataclass whose result depends only on its fields."""

    name: ClassVar[str]
    resumable: ClassVar[bool] = False
    # If set, the key has the files of these subpackages instead of the code that imports reach.
    # That is coarser, but takes milliseconds and imports nothing.
    source_packages: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def build(self, directory: Path) -> None:
        """Write the result into `directory`. A resumable stage may find partial output there."""


class StageCache:
    """Computes stages on demand. Entries returned inside the `with` block can't be pruned.

    Args:
        root: The cache directory. Defaults to `get_cache_directory()`.

    Attributes:
        code_digests: The digest or version of each module and library that the stages served so
            far can reach.
    """

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or get_cache_directory()
        self._locks = FileLocks(self.root)
        self._outputs_by_entry: dict[str, StageOutputs] = {}
        self.code_digests: dict[str, str] = {}
        make_private_directory(self.root / STAGES)  # the entries hold faces

    def __enter__(self) -> StageCache:
        return self

    def __exit__(self, *_: object) -> None:
        for name in self._outputs_by_entry:
            self._locks.release_lock(name, "use")

    def get(self, stage: Stage, watch: Watcher = nullcontext) -> StageOutputs:
        """Return the stage's files, building them inside `watch(directory)` on a cache miss."""
        name = _name_entry(stage)
        if not self._outputs_by_entry.setdefault(name, {}):
            entry = self.root / STAGES / name
            self._locks.acquire_lock(name, "use", shared=True, wait=True)
            digests = verify_entry(entry) or self._build_entry(stage, entry, watch)
            self._outputs_by_entry[name] = {
                file: CachedFile(entry / file, digests[file]) for file in digests
            }
            self.code_digests |= describe_stage(stage)[1]
        return self._outputs_by_entry[name]

    def has_entry(self, stage: Stage) -> bool:
        """Return whether the stage has been built. Its files are not verified."""
        return (self.root / STAGES / _name_entry(stage)).is_dir()

    def _build_entry(self, stage: Stage, entry: Path, watch: Watcher) -> dict[str, str]:
        if not self._locks.acquire_lock(entry.name, "build", shared=False, wait=False):
            console.print(f"Waiting for another job, which is computing '{stage.name}'.")
            self._locks.acquire_lock(entry.name, "build", shared=False, wait=True)
        with self._locks.release_on_exit(entry.name, "build"):
            if digests := verify_entry(entry):
                return digests
            if entry.exists():
                console.print(f"The cached '{stage.name}' is damaged; computing it again.")
                shutil.rmtree(entry)
            temp_path = entry.with_name(entry.name + PARTIAL_SUFFIX)
            if not stage.resumable:
                shutil.rmtree(temp_path, ignore_errors=True)
            temp_path.mkdir(parents=True, exist_ok=True)
            with watch(temp_path):
                stage.build(temp_path)
            trim_heap()
            return commit_entry(temp_path, entry)


def _name_entry(stage: Stage) -> str:
    return f"{stage.name}-{compute_cache_key(stage)}"
