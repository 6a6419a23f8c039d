"""A pandas table in HDF5, read without pandas, which would unpickle parts of it."""

import pickletools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.errors import FeatherposeError, require_extra

_Labels = list[tuple[str, ...]]


def read_rows(path: Path, titles: Sequence[str]) -> list[list[str]]:
    """The cells of the same table as a CSV. With three levels of columns, the second title goes."""
    require_extra("labels", "h5py")
    import h5py

    try:
        with h5py.File(path, "r") as file:
            group = next(each for each in file.values() if "pandas_type" in each.attrs)
            index, columns, values = _appendable(group) if "table" in group else _fixed(group)
            levels = list(zip(*columns, strict=True))
            titles = titles if len(levels) == len(titles) else [titles[0], *titles[2:]]
            header = [[title, *level] for title, level in zip(titles, levels, strict=True)]
            rows = zip(index, np.hstack(values).astype(float).tolist(), strict=True)
            return header + [["/".join(name), *map(repr, row)] for name, row in rows]
    except (OSError, LookupError, ValueError, TypeError, StopIteration) as error:
        raise FeatherposeError(
            f"{path}: not a DeepLabCut table of plain numbers. Give the CSV of the same name; or, "
            "from SLEAP, the .slp file."
        ) from error


def _fixed(group: Any) -> tuple[_Labels, _Labels, list[Any]]:
    def labels(axis: str) -> _Labels:
        if axis in group:
            return [(name.decode(),) for name in group[axis][:].tolist()]
        levels = (
            group[f"{axis}_level{i}"][:][group[f"{axis}_label{i}"][:]].tolist()
            for i in range(group.attrs[f"{axis}_nlevels"])
        )
        return [tuple(map(bytes.decode, parts)) for parts in zip(*levels, strict=True)]

    blocks = [f"block{i}" for i in range(group.attrs["nblocks"])]
    columns = [column for block in blocks for column in labels(f"{block}_items")]
    return labels("axis1"), columns, [group[f"{block}_values"][:] for block in blocks]


def _appendable(group: Any) -> tuple[_Labels, _Labels, list[Any]]:
    table = group["table"]
    blocks = [name for name in table.dtype.names if name.startswith("values_block")]
    words = [word for block in blocks for word in _strings(bytes(table.attrs[f"{block}_kind"]))]
    values = [table[block] for block in blocks]
    depth = len(words) // sum(block.shape[1] for block in values)
    columns = [tuple(words[i : i + depth]) for i in range(0, len(words), depth)]
    return [(name.decode(),) for name in table["index"].tolist()], columns, values


def _strings(pickled: bytes) -> list[str]:
    """The text in a pickle, in order. It is only scanned: nothing in it is built or called."""
    found: list[str] = []
    remembered = {}
    for code, argument, _ in pickletools.genops(pickled):
        if code.name in ("UNICODE", "STRING"):
            found.append(str(argument))
        elif code.name == "PUT" and found:
            remembered[argument] = found[-1]
        elif code.name == "GET":
            found.append(remembered[argument])
    return found
