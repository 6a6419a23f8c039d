"""Opening, checking and joining the datasets of a run."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from featherpose.datasets import checks
from featherpose.datasets.dataset import Dataset
from featherpose.datasets.opening import Splits, open_dataset
from featherpose.errors import FeatherposeError
from featherpose.files import PathLike
from featherpose.progress import say
from featherpose.training.engine.distributed import Ranks

_SHOWN_FAULTS = 30


def load_data(
    stack: ExitStack, data: PathLike, extra: Sequence[str], ranks: Ranks
) -> tuple[Dataset, Dataset]:
    """Check every dataset, and give the pictures to learn from and those to validate on."""
    splits = _checked(stack.enter_context(open_dataset(data)), ranks)
    train, val = splits.for_training()
    if not train.people or not val.people:
        raise FeatherposeError(
            f"{data}: training and validation each need a labelled picture, but have "
            f"{train.people} and {val.people} labelled instances"
        )
    for path in extra:
        more = _checked(stack.enter_context(open_dataset(path)), ranks, notes=False).named("train")
        more = more.matched_to(train.skeleton)
        pictures = [replace(p, complete=False) for p in more.pictures if p.posed.any()]
        if not pictures:
            raise FeatherposeError(f"{path}: shares no point's name with {data}")
        train = Dataset(
            f"{train.name} + {more.name}",
            train.skeleton,
            train.pictures + pictures,
        )
    return train, val


def _checked(splits: Splits, ranks: Ranks, notes: bool = True) -> Splits:
    checks.check(splits)
    faults = [fault for fault in splits.faults.found if notes or fault.level != "note"]
    if ranks.is_main:
        for line in checks.summary(splits)[: len(splits.parts)]:
            say(line)
        faults.sort(key=lambda fault: ("error", "note", "warning").index(fault.level))
        for fault in faults[:_SHOWN_FAULTS]:
            say(splits.describe(fault))
        if len(faults) > _SHOWN_FAULTS:
            say(f"... and {len(faults) - _SHOWN_FAULTS} more, which featherpose check lists.")
    if errors := splits.faults.errors:
        raise FeatherposeError(f"{splits.path}: has {len(errors)} errors, so nothing was trained.")
    return splits
