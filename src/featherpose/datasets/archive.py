"""Unpacking a zipped export."""

import lzma
import os
import re
import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from featherpose.errors import FeatherposeError
from featherpose.files import naming

MAX_BYTES = 50 * 10**9
MAX_FILES = 1_000_000
MAX_RATIO = 200  # pictures hardly compress, and labels about tenfold


def unpack(path: Path, folder: Path) -> None:
    """Unpack into `folder`, or refuse before writing anything."""
    try:
        with naming(path), zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if not m.filename.endswith(("/", "\\"))]
            # zipfile never gives more bytes than a member declares, so the sum can be trusted.
            _check_size(path, sum(member.file_size for member in members), len(members), folder)
            targets = [_target(path, folder, _name(member)) for member in members]
            for member, target in zip(members, targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, target.open("wb") as file:
                    shutil.copyfileobj(packed, file)
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        RuntimeError,
        EOFError,
        ValueError,
    ) as error:
        raise FeatherposeError(f"{path}: cannot be unzipped ({error})") from error


def _check_size(path: Path, size: int, files: int, folder: Path) -> None:
    limit = min(MAX_BYTES, max(10**9, MAX_RATIO * path.stat().st_size))
    if size > limit or files > MAX_FILES:
        raise FeatherposeError(
            f"{path}: unpacks to {size / 1e9:.1f} GB in {files:,} files, past the limit of "
            f"{limit / 1e9:.0f} GB and {MAX_FILES:,} files. If you trust it, unzip it yourself."
        )
    if size > shutil.disk_usage(folder).free:
        raise FeatherposeError(f"{path}: needs {size / 1e9:.1f} GB free in {folder.parent}")


def _name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so."""
    with suppress(UnicodeError):
        return member.filename.encode("cp437").decode()
    return member.filename


def _target(path: Path, folder: Path, name: str) -> Path:
    inner = PureWindowsPath(name)
    # Windows reads `D:` as a drive in any part, and drops a part's last spaces and dots. There, any
    # other colon names a hidden stream.
    escapes = r"[A-Za-z]:.*|[. ]+" + "|.*:.*" * (os.name == "nt")
    if inner.anchor or any(re.fullmatch(escapes, part, re.DOTALL) for part in inner.parts):
        raise FeatherposeError(f"{path}: {name!r} would land outside the zip's folder")
    return folder.joinpath(*inner.parts)
