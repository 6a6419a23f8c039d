"""The one exception that users need to catch."""

import importlib.util
import math
from collections.abc import Hashable, Iterable
from numbers import Integral, Real


class FeatherposeError(Exception):
    """A problem that the user can fix. The message names the cause."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> FeatherposeError:
    """The error for a name that is not among the valid ones."""
    return FeatherposeError(f"Unknown {kind} {name!r}. Choose from: {', '.join(map(str, valid))}.")


def counted(count: int, noun: str) -> str:
    """Such as "1 frame", or "1,200 frames"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_number(
    name: str, value: object, least: float = -math.inf, most: float = math.inf
) -> float:
    """An argument that must be a finite number in a range."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and least <= number <= most:
            return number
    limits = f" of {least:g} or more" if least > -math.inf else ""
    limits = f" from {least:g} to {most:g}" if most < math.inf else limits
    raise FeatherposeError(f"{name} must be a number{limits}, but is {value!r}.")


def check_count(name: str, value: object) -> int:
    """An argument that must be a whole number of 1 or more."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return int(value)
    raise FeatherposeError(f"{name} must be a whole number of 1 or more, but is {value!r}.")


def check_flag(name: str, value: object) -> bool:
    if isinstance(value, Hashable) and value in (True, False):
        return bool(value)
    raise FeatherposeError(f"{name} must be True or False, but is {value!r:.60}.")


def require_extra(extra: str, *modules: str) -> None:
    """Say which extra to install if any of `modules` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise FeatherposeError(
                f"This needs {module}, which comes with the '{extra}' extra. "
                f'In a clone of featherpose, run: pip install ".[{extra}]"'
            )
