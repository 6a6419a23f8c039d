"""Finding the file that a label means, though it was named on another machine."""

import os
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from featherpose.files import fold


def find_below(folder: Path, written: str, whole: bool = False) -> Path:
    """The path below `folder` that `written` names, in either slash and any letter case.

    Leading folders that are not there, such as `C:\\Users\\me` or CVAT's `data/`, are dropped,
    unless `whole`. If nothing fits, the result is the path as written, which does not exist.
    """
    parts = PureWindowsPath(written).parts
    literal = folder / written.replace("\\", "/")
    if os.path.exists(literal):
        return literal
    for start in range(1 if whole else len(parts)):
        found: Path | None = folder
        for part in parts[start:]:
            if found is None or not os.path.isdir(found):
                found = None
                break
            found = _listing(found, found.stat().st_mtime_ns).get(fold(part))
        if found is not None:
            return found
    return literal


@lru_cache(maxsize=64)
def _listing(folder: Path, modified: int) -> dict[str, Path]:
    return {fold(entry.name): entry for entry in folder.iterdir()}
