"""Reading and writing users' files without losing any."""

import itertools
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from featherpose.errors import FeatherposeError

PathLike = str | os.PathLike[str]


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Turn the operating system's errors into one line that names the file."""
    try:
        yield
    except OSError as error:
        raise FeatherposeError(f"{path}: {error.strerror or error}") from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a temporary path that becomes `path` once it is written whole."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    try:
        with naming(path):
            return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise FeatherposeError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    with naming(path):
        content = path.read_bytes()
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise FeatherposeError(f"{path}: not valid JSON ({error})") from error


def write_json(path: Path, data: Any, indent: int | None = None) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(data, indent=indent) + "\n", encoding="utf-8")


def header(kind: str, version: int) -> dict[str, Any]:
    """The keys that open each of our JSON formats."""
    return {"format": f"featherpose-{kind}", "version": version}


def check_header(data: Any, kind: str, version: int, path: PathLike) -> None:
    """Refuse data of another format, or of a later version than this release reads."""
    ours = isinstance(data, dict) and data.get("format") == f"featherpose-{kind}"
    if not ours or not isinstance(data.get("version"), int):
        raise FeatherposeError(f"{path}: not a featherpose {kind} file")
    if data["version"] > version:
        raise FeatherposeError(
            f"{path}: has {kind} format {data['version']}, and this release reads up to "
            f"{version}. Upgrade featherpose."
        )


def require_empty(folder: Path, advice: str = "Choose another --out.") -> None:
    """Refuse to write where earlier work lies."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FeatherposeError(f"{folder} already exists and is not empty. {advice}")


def numbered(name: str) -> Iterator[str]:
    """The name, and then its stand-ins: `name-2`, `name-3` and so on."""
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))


def natural_key(path: PathLike) -> tuple[list[str | int], str]:
    """A sort key that puts `2.jpg` before `10.jpg`."""
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], str(path)


def visible_files(
    folder: Path, skip: Path | None = None, fail: Callable[[FeatherposeError], None] | None = None
) -> list[Path]:
    """The files below `folder` in natural order, less hidden ones and those below `skip`.

    A folder that cannot be listed goes to `fail`, or else is raised.
    """

    def unlisted(error: OSError) -> None:
        problem = FeatherposeError(f"{error.filename}: {error.strerror}")
        if fail is None:
            raise problem
        fail(problem)

    found: list[Path] = []
    seen = {os.path.realpath(skip or folder)}
    for parent, folders, names in os.walk(folder, onerror=unlisted, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(Path(parent, name)) not in seen
        ]
        found += (Path(parent, name) for name in names if not name.startswith("."))
    return sorted(found, key=natural_key)
