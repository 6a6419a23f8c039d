"""The end of a run: its model's record, its score and its report."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherpose.datasets.dataset import Dataset
from featherpose.evaluation import metrics, protocols
from featherpose.evaluation.evaluate import describe_protocol, report
from featherpose.inference.cascade import Cascade, open_runs
from featherpose.inference.record import FILE_NAME, NetworkRecord, Record, bundled_names, locate
from featherpose.inference.runtime import default_threads
from featherpose.progress import say
from featherpose.training.report import write_report

_THRESHOLDS = (0.05, 0.5)


def finish(
    run: Path,
    networks: dict[str, NetworkRecord],
    histories: dict[str, list[dict[str, Any]]],
    learn: Dataset,
    held: Dataset,
    threads: int | None,
) -> None:
    """Score the exported files themselves. The record comes last, and marks the run as finished."""
    source = {"data": learn.name, "images": len(learn), "instances": learn.people}
    networks = {kind: replace(n, training=n.training | source) for kind, n in networks.items()}
    record = Record(learn.skeleton, networks, terms=_terms(networks))
    cascade = Cascade.of(
        record, open_runs(record, run, "onnxruntime", threads or default_threads())
    )
    boxes = None if cascade.one_stage else protocols.true_boxes(held)
    found = protocols.predict_all(cascade, held, boxes)
    guesses = protocols.as_guesses(found)
    protocol = {"boxes": "gt (true boxes)" if boxes else "its own", "flip_test": False}
    scores = report(held, guesses, protocol | {"min_score": protocols.MIN_SCORE})
    record = replace(record, accuracy=scores)
    if boxes:
        record = _with_bundled_finder(record, run)
    else:
        best = metrics.best_threshold(held, guesses) or 0
        record = replace(record, min_score=round(min(max(best, _THRESHOLDS[0]), _THRESHOLDS[1]), 2))
    write_report(run / "report.html", record, histories, held, found)
    record.write(run / FILE_NAME)
    words = "; ".join(f"{k}: {v}" for k, v in describe_protocol(scores["protocol"]).items())
    say(f"AP {scores['AP']:.3f}, {scores['PCK5']:.0%} of points within 5% of the box ({words})")
    say(f"The model is in {run}, and its report is {run / 'report.html'}")


def _terms(networks: dict[str, NetworkRecord]) -> str:
    starts = sorted({n.training["start"] for n in networks.values()} - {"nothing"})
    borrowed = f", and those of the weights that it started from ({', '.join(starts)})"
    return f"The terms of its training data apply{borrowed * bool(starts)}."


def _with_bundled_finder(record: Record, run: Path) -> Record:
    """A top-down network for COCO's people gets a copy of ours to find them, and so runs alone."""
    if "default" not in bundled_names():
        return record
    path = locate("default")
    bundled = Record.read(path)
    if bundled.skeleton.names != record.skeleton.names:
        return record
    finder = bundled.networks["one-stage"]
    shutil.copyfile(path.parent / finder.file, run / "one-stage.onnx")
    networks = {"one-stage": replace(finder, file="one-stage.onnx")} | record.networks
    terms = f"{record.terms} The one-stage network is featherpose's own: {bundled.terms}"
    return replace(record, networks=networks, min_score=bundled.min_score, terms=terms)
