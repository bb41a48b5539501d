"""Objects built from a `_target_` in the config, including user-defined ones."""

import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from relage.errors import RelageError, suggest_name, summarize_error
from relage.settings.base import Target

OPTION_VALIDATION = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)


def resolve_target(target: Target) -> Any:
    """Import and return the callable that `target["_target_"]` names."""
    if not (name := target.get("_target_")):
        raise RelageError(f"_target_ is missing from {target}. It must name a class or a function.")
    if str(name).startswith("__main__."):  # neither a cache key nor a saved model could follow it
        raise RelageError(
            f"_target_ '{name}' is defined in a script or notebook. Move it to a module."
        )
    try:
        function = _import_object(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        if isinstance(error, AttributeError) and str(name).endswith(f".{error.name}"):
            hint = suggest_name(str(error.name), dir(error.obj))
            raise RelageError(f"_target_ '{name}' can't be imported: {error}.{hint}") from error
        raise RelageError(
            f"_target_ '{name}' can't be imported ({summarize_error(error)}). "
            "Its module must be installed or on PYTHONPATH."
        ) from error
    if not callable(function):
        raise RelageError(f"_target_ '{name}' is not a class or a function.")
    return function


def validate_options(target: Target) -> dict[str, Any]:
    """Return the target's options, checked against its signature without calling it.

    Raises:
        RelageError: An option is unknown, or violates its parameter's annotation.
    """
    parameters = _get_signature(resolve_target(target)).parameters
    accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    options = {key: value for key, value in target.items() if key != "_target_"}
    for key, value in options.items():
        if key in parameters:
            try:
                options[key] = _convert_option(value, parameters[key])
            except ValidationError as error:
                raise RelageError(
                    f"Invalid option {key}={value} for {target['_target_']}: "
                    f"{error.errors()[0]['msg']}."
                ) from error
        elif not accepts_any:
            raise RelageError(
                f"{target['_target_']} has no option '{key}'.{suggest_name(key, parameters)}"
            )
    return options


def call_target(target: Target, *args: Any, **kwargs: Any) -> Any:
    """Call the target with `args`, `kwargs` and its options. Nested targets are not resolved."""
    function, options = resolve_target(target), validate_options(target)
    try:
        _get_signature(function).bind(*args, **options, **kwargs)
    except TypeError as error:
        raise RelageError(f"{target['_target_']}: {error}.") from error
    try:
        return function(*args, **options, **kwargs)
    except (ValueError, TypeError, RuntimeError, AssertionError) as error:
        # A constructor rejects option values this way. In any other callable, it is a bug.
        if not (options and isinstance(function, type)):
            raise
        listed = ", ".join(f"{key}={value}" for key, value in options.items())
        raise RelageError(
            f"{target['_target_']} can't be built with {listed}: {summarize_error(error)}"
        ) from error


def instantiate_subclass[Instance](base: type[Instance], target: Target, *args: Any) -> Instance:
    """Call the target only if it is a subclass of `base`, since saved models name targets too."""
    resolve_subclass(base, target)
    return call_target(target, *args)


def resolve_subclass[Instance](base: type[Instance], target: Target) -> type[Instance]:
    """Import and return the target, which must be a subclass of `base`."""
    cls = resolve_target(target)
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise RelageError(f"_target_ '{target['_target_']}' is not a subclass of {base.__name__}.")
    return cls


def _import_object(name: str) -> Any:
    with suppress(AttributeError):
        return pkgutil.resolve_name(name)
    # The dotted form hides an ImportError inside a submodule, and `module:name` raises it.
    return pkgutil.resolve_name(":".join(name.rsplit(".", 1)))


def _get_signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # an annotation may name a type that only a type checker imports
        return inspect.signature(function, annotation_format=Format.STRING)
    except ValueError as error:
        raise RelageError(f"_target_ must be defined in Python: {error}.") from error


def _convert_option(value: Any, parameter: inspect.Parameter) -> Any:
    """Enforce constrained annotations, and require a number where a number is declared.

    Other annotations are not enforced, because those of third-party code are often imprecise.
    """
    annotation = parameter.annotation
    members = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    is_constrained = any(get_origin(member) in (Annotated, Literal) for member in members)
    is_numeric = any(member in (int, float, bool) for member in members)
    if is_constrained or (is_numeric and isinstance(value, str) and value != parameter.default):
        return TypeAdapter(annotation, config=OPTION_VALIDATION).validate_python(value)
    return value
