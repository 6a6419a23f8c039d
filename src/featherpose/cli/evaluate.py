import json
from pathlib import Path
from typing import Annotated

from typer import Option

from featherpose.cli.shared import Backend, Data, Json, Threads, print_table
from featherpose.inference.scoring import OKS_NMS
from featherpose.progress import say


def evaluate(
    data: Data,
    model: Annotated[
        str | None, Option(metavar="NAME", help="By default, the default model.")
    ] = None,
    results: Annotated[
        Path | None, Option(metavar="PATH", help="Or a COCO results file to score.")
    ] = None,
    boxes: Annotated[
        str | None, Option(metavar="NAME", help="gt, or a detector's COCO results.")
    ] = None,
    flip_test: Annotated[
        bool, Option("--flip-test", help="Average with the mirror image.")
    ] = False,
    split: Annotated[
        str | None, Option(metavar="NAME", help="train, val, test or holdout.")
    ] = None,
    min_score: Annotated[
        float | None, Option(metavar="X", help="0.02, or 0 for given boxes.")
    ] = None,
    oks_nms: Annotated[
        float, Option(min=0, max=1, metavar="X", help="For given boxes; 1 is off.")
    ] = OKS_NMS,
    threads: Threads = None,
    backend: Backend = None,
    as_json: Json = False,
) -> None:
    """Score a model or a results file by COCO's OKS metrics."""
    from featherpose.evaluation import evaluate as scoring

    scores = scoring.evaluate(
        data,
        model,
        results=results,
        boxes=boxes,
        flip_test=flip_test,
        split=split,
        min_score=min_score,
        oks_nms=oks_nms,
        threads=threads,
        backend=backend,
    )
    for note in scores["notes"]:
        say(note)
    if as_json:
        print(json.dumps(scores, indent=1))
        return
    shown = {
        k: f"{100 * v:.1f}" if v is not None else "n/a"
        for k, v in scores.items()
        if isinstance(v, float | None)
    }
    print_table([list(shown), list(shown.values())])
    print()
    print_table(scoring.describe_protocol(scores["protocol"]).items())
