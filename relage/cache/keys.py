"""A stage's cache key: a hash of its fields, its reachable code and its library versions.

The code is found by following imports, so there is no list to maintain. It is hashed as a
syntax tree, so comments, docstrings and formatting do not change a key.
"""

import ast
import dataclasses
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from relage.hashing import hash_bytes, hash_file
from relage.instantiate import resolve_target
from relage.provenance import PACKAGE_DIRECTORY

# These modules determine where and when a result is computed, but not its value.
UNHASHED_MODULES = {
    "relage",
    "relage.allocator",
    "relage.errors",
    "relage.cache.stage",
    "relage.training.distributed",
    "relage.console",
    "relage.devices",
    "relage.threads",
}
NETWORK_LIBRARIES = ("torch", "timm", "onnxruntime")
_SOURCES: dict[str, tuple[ModuleSpec | None, tuple[str, list[str]] | None]] = {}


def compute_cache_key(stage: Any) -> str:
    """Return the hexadecimal key under which the result of `stage` is cached."""
    fields, code_digests = describe_stage(stage)
    description = (type(stage).__qualname__, fields, code_digests, _get_torch_state(code_digests))
    return hash_bytes(repr(description).encode())


def describe_stage(stage: Any) -> tuple[Any, dict[str, str]]:
    """Return the fields of `stage` as plain data, and the digests of the code that it reaches."""
    modules = {type(stage).__module__}
    fields = _describe_value(stage, modules)
    if packages := getattr(stage, "source_packages", ()):
        return fields, {f"relage.{name}": _hash_package(name) for name in packages}
    return fields, compute_code_digests(modules)


@cache
def _hash_package(name: str) -> str:
    files = sorted((PACKAGE_DIRECTORY / name).rglob("*.py"))
    versions = [metadata.version(library) for library in NETWORK_LIBRARIES]
    return hash_bytes(repr([*map(hash_file, files), *versions]).encode())


def compute_code_digests(modules: Iterable[str]) -> dict[str, str]:
    """Map each module reachable from `modules` to its digest, and each library to its version."""
    digests: dict[str, str] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if name in digests or name in UNHASHED_MODULES or package in sys.stdlib_module_names:
            continue
        if version := _get_library_version(package):
            digests[package] = version
        elif source := _read_module(name):
            digests[name], imports = source
            pending.extend(imports)
    return dict(sorted(digests.items()))


def _get_torch_state(code_digests: dict[str, str]) -> tuple[str, ...]:
    """Return the process-wide torch settings that change numerical results."""
    if "torch" not in code_digests:
        return ()
    import torch

    return torch.get_float32_matmul_precision(), str(torch.get_default_dtype())


def _describe_value(value: Any, modules: set[str]) -> Any:
    """Reduce `value` to plain data, and add the modules of its `_target_`s to `modules`."""
    if dataclasses.is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    elif isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        if "_target_" in value:
            # The two differ for a re-exported class, a `partial` or a decorated function.
            modules.add(resolve_target(value).__module__)
            modules.add(value["_target_"].rpartition(".")[0])
        return [(key, _describe_value(value[key], modules)) for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [_describe_value(item, modules) for item in value]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return (value.dtype.str, value.shape, hash_bytes(value.tobytes()))
    if isinstance(value, bytes):
        return hash_bytes(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"A {type(value).__name__} can't be part of a cache key.")


@cache
def _get_library_version(package: str) -> str | None:
    """Return an installed library's version, or None for relage and user code."""
    spec = _find_spec(package)
    is_installed = spec and {"site-packages", "dist-packages"} & set(Path(spec.origin or "").parts)
    if package == "relage" or not is_installed:
        return None
    version = getattr(importlib.import_module(package), "__version__", None)
    return str(version) if version else None


def _read_module(name: str) -> tuple[str, list[str]] | None:
    """Return the digest of a module's syntax tree, and the names that it imports.

    The file is read once per import, since an edit takes effect only when a notebook reloads it.
    """
    imported_spec = getattr(sys.modules.get(name), "__spec__", None)
    if name not in _SOURCES or _SOURCES[name][0] is not imported_spec:
        _SOURCES[name] = imported_spec, _parse_module(name)
    return _SOURCES[name][1]


def _parse_module(name: str) -> tuple[str, list[str]] | None:
    spec = _find_spec(name)
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        return None
    tree = ast.parse(Path(spec.origin).read_bytes())
    for node in ast.walk(tree):
        is_definition = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if is_definition and ast.get_docstring(node):  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return hash_bytes(ast.dump(tree).encode()), list(_iter_imports(tree, spec.parent))


def _find_spec(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except ImportError, ValueError:  # in `from module import name`, `name` need not be a module
        return None


def _iter_imports(tree: ast.Module, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
