"""The check that keeps a `model.json` from importing code outside relage."""

import ast
import re

from relage.errors import RelageError
from relage.inference.spec import ModelSpec
from relage.provenance import PACKAGE_DIRECTORY
from relage.settings.base import Target


def list_external_targets(spec: ModelSpec) -> list[Target]:
    """Return the targets of `spec` that are not part of relage. No code is imported."""
    networks = [spec.architecture, *spec.architecture.partners]
    method = spec.regressor.uncertainty and spec.regressor.uncertainty.method
    pair_network = spec.refinement and spec.refinement.pair.custom
    return [network.custom for network in networks if network.custom] + [
        target
        for target in (spec.regressor.head, method, pair_network)
        if target and not _is_builtin(target)
    ]


def check_builtin_targets(spec: ModelSpec) -> None:
    """Raise `RelageError` if `spec` names code outside relage."""
    if external_targets := list_external_targets(spec):
        raise RelageError(
            f"The model names _target_ {external_targets[0].get('_target_')!r:.200}, which is not "
            "part of relage, and importing it runs its code. If you trust the model, pass "
            "--trust-code (predict, export), trust_code=true (train, evaluate) or "
            "trust_code=True (Python)."
        )


def _is_builtin(target: Target) -> bool:
    """A prefix test is insufficient: `relage.nets.backbone.timm.X` resolves into timm."""
    match = re.fullmatch(r"relage\.(nets(?:\.\w+)+)\.(\w+)", str(target.get("_target_")))
    if not match:
        return False
    file = PACKAGE_DIRECTORY / f"{match[1].replace('.', '/')}.py"
    statements = ast.parse(file.read_bytes()).body if file.is_file() else []
    return any(isinstance(each, ast.ClassDef) and each.name == match[2] for each in statements)
