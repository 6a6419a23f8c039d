"""Reading and writing users' files without losing any."""

import hashlib
import itertools
import json
import os
import re
import stat
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from featherpose.errors import FeatherposeError

PathLike = str | os.PathLike[str]

SCRATCH = ".featherpose-"
"""Begins the name of every lock and unfinished draft. One that a kill left behind is harmless."""


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Turn the operating system's errors into one line that names the file."""
    try:
        yield
    except OSError as error:
        raise FeatherposeError(f"{path}: {error.strerror or error}") from error


def fold(name: str) -> str:
    """A name as a Windows or macOS disk compares it."""
    return unicodedata.normalize("NFC", name).casefold()


def check_path(name: str, value: object) -> Path:
    """An argument that must be a path."""
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or "\0" in path:
        raise FeatherposeError(f"{name} must be a path, but is {value!r:.60}.")
    return Path(path)


@contextmanager
def owning(folder: Path, name: str = "") -> Iterator[None]:
    """Be the only writer of `folder`, or of the files in it that are called `name`.

    A second writer is refused at once. The operating system holds the lock, so a kill frees it.
    Look at what the folder holds only once it is owned.
    """
    from filelock import FileLock, Timeout  # slow to import, and only writers need it

    path = folder / f"{SCRATCH}{hashlib.sha256(os.fsencode(fold(name))).hexdigest()[:16]}.lock"
    lock, made = FileLock(path, blocking=False), not check_folder(folder)
    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise FeatherposeError(
                f"{folder / name}: another command is writing this. Wait for it to finish, or "
                "choose another --out."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file, and does so on release
            path.unlink()
        lock.release()
        if made and not name:
            with suppress(OSError):  # it goes only if nothing was written
                folder.rmdir()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a temporary path that becomes `path` once it is written whole."""
    temporary = path.with_name(f"{SCRATCH}{uuid.uuid4().hex}{path.suffix}")
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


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


def check_folder(folder: Path) -> bool:
    """Refuse a path that cannot be an output folder, and say whether the folder is there yet."""
    with naming(folder):
        try:
            mode = folder.stat().st_mode
        except FileNotFoundError:
            return False
    if not stat.S_ISDIR(mode):
        raise FeatherposeError(f"{folder}: is a file, and --out takes a folder")
    return True


def require_empty(folder: Path, advice: str = "Choose another --out.") -> None:
    """Refuse to write where earlier work lies."""
    with naming(folder):
        if folder.is_file() or (
            check_folder(folder)
            and any(not name.startswith(SCRATCH) for name in os.listdir(folder))
        ):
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
