"""The one exception that users need to catch."""

import importlib.util
from collections.abc import Iterable


class FeatherposeError(Exception):
    """A problem that the user can fix. The message names the cause."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> FeatherposeError:
    """The error for a name that is not among the valid ones."""
    return FeatherposeError(f"Unknown {kind} {name!r}. Choose from: {', '.join(map(str, valid))}.")


def require_extra(extra: str, *modules: str) -> None:
    """Say which extra to install if any of `modules` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise FeatherposeError(
                f"This needs {module}, which comes with the '{extra}' extra. "
                f'In a clone of featherpose, run: pip install ".[{extra}]"'
            )
