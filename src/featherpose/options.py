"""Changing the fields of a frozen settings object by name, with each value checked."""

from collections.abc import Mapping
from dataclasses import fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from featherpose.errors import FeatherposeError, unknown


def field_names(settings: Any) -> list[str]:
    return [field.name for field in fields(settings)]


def override[Options](settings: Options, changes: Mapping[str, Any], what: str) -> Options:
    """A copy of a dataclass with `changes`, whose values may come from JSON or YAML."""
    hints = get_type_hints(type(settings))
    checked = {}
    for name, value in changes.items():
        if name not in field_names(settings):
            raise unknown(what, name, field_names(settings))
        try:
            checked[name] = _convert(value, hints[name])
        except (TypeError, ValueError):
            if get_origin(hints[name]) is Literal:
                raise unknown(name, value, get_args(hints[name])) from None
            wanted = getattr(hints[name], "__name__", hints[name])
            raise FeatherposeError(f"{name} cannot be {value!r}: it takes {wanted}.") from None
    return replace(settings, **checked)  # type: ignore[type-var]


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in arguments else _convert(value, arguments[0])
    if origin is tuple and not isinstance(value, str):
        kinds = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return tuple(_convert(item, kind) for item, kind in zip(value, kinds, strict=True))
    if hint is float and not isinstance(value, bool):
        return float(value)
    if value in arguments if origin is Literal else type(value) is (origin or hint):
        return value
    raise ValueError(value)
