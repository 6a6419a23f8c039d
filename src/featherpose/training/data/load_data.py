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
from featherpose.training.config.settings import RunSettings, digest
from featherpose.training.engine.distributed import Ranks

_SHOWN_FAULTS = 30


def load_data(
    stack: ExitStack,
    data: PathLike,
    extra: Sequence[str],
    ranks: Ranks,
    earlier: RunSettings | None = None,
) -> tuple[Dataset, Dataset]:
    """Check every dataset, and give the pictures to learn from and those to validate on.

    An `earlier` run gets the split that it began with.
    """
    sources = [
        _checked(stack.enter_context(open_dataset(path)), ranks, notes=not i, resumed=bool(earlier))
        for i, path in enumerate((data, *extra))
    ]
    for by_clip in (True, False):
        train, val = _joined(sources, by_clip)
        if earlier is None or digest(train) == earlier.labels:
            return train, val
    if earlier and earlier.version == 1 and any(each.faults.mended for each in sources):
        say("These labels are now read with the mends above, and the run goes on with them.")
        return train, val
    raise FeatherposeError(f"{data}: the labels have changed since the run began. Start a new run.")


def _joined(sources: list[Splits], by_clip: bool) -> tuple[Dataset, Dataset]:
    data = sources[0].path
    train, val = sources[0].for_training(by_clip)
    if not train.people or not val.people:
        raise FeatherposeError(
            f"{data}: training and validation each need a labelled picture, but have "
            f"{train.people} and {val.people} labelled instances"
        )
    for splits in sources[1:]:
        more = splits.named("train").matched_to(train.skeleton)
        pictures = [replace(p, complete=False) for p in more.pictures if p.posed.any()]
        if not pictures:
            raise FeatherposeError(f"{splits.path}: shares no point's name with {data}")
        train = Dataset(
            f"{train.name} + {more.name}",
            train.skeleton,
            train.pictures + pictures,
        )
    return train, val


def _checked(splits: Splits, ranks: Ranks, notes: bool, resumed: bool) -> Splits:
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
    # A run that an earlier release began on such labels may still finish.
    if errors := [fault for fault in splits.faults.errors if not (resumed and fault.readable)]:
        raise FeatherposeError(f"{splits.path}: has {len(errors)} errors, so nothing was trained.")
    return splits
