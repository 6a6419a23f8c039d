"""Each paper's ablation: its rows, trained on equal samples and scored alike."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from featherpose.errors import FeatherposeError, unknown
from featherpose.evaluation.evaluate import describe_protocol, evaluate
from featherpose.files import PathLike, atomic, header, require_empty, write_json
from featherpose.inference.manifest import FILE_NAME, Manifest
from featherpose.inference.runtime import Runtime, default_threads
from featherpose.machine import describe_machine
from featherpose.plots import scatter
from featherpose.progress import say
from featherpose.training.config import settings
from featherpose.training.train import train

VERSION = 1
_TIMED_TURNS = 100


@dataclass(frozen=True)
class Ablation:
    """The first row is the baseline. Each row holds its switches, and the paper's AP for it."""

    kind: str
    rows: dict[str, tuple[dict[str, Any], float | None]]
    small: tuple[str, dict[str, Any], int]  # recipe, changes to it, samples a row
    full: tuple[str, int]  # recipe, epochs
    baseline_loss: dict[str, str] = field(default_factory=dict)


def _yolo(ghost: bool, attention: bool, bifpn: bool) -> dict[str, Any]:
    return {"ghost": ghost, "attention": attention, "neck": "bifpn" if bifpn else "panet"}


ABLATIONS = {
    "ghostpose": Ablation(
        "one-stage",
        {
            "baseline": (_yolo(False, False, False), 55.1),
            "ghost": (_yolo(True, False, False), 57.4),
            "attention": (_yolo(False, True, False), 56.2),
            "bifpn": (_yolo(False, False, True), 56.8),
            "all": (_yolo(True, True, True), 57.1),
            "eiou": (_yolo(False, False, False) | {"box_loss": "eiou"}, None),
        },
        small=("ghostpose-n", {"size": [160, 160], "test_side": 256}, 40_000),
        full=("ghostpose-s", 50),
        baseline_loss={"box_loss": "ciou"},
    ),
    "bdenet": Ablation(
        "top-down",
        {
            "baseline": ({"bde": False, "eca": False}, 74.4),
            "bde": ({"bde": True, "eca": False}, 74.6),
            "eca": ({"bde": False, "eca": True}, 74.7),
            "all": ({"bde": True, "eca": True}, 75.0),
        },
        small=("bdenet-n", {"size": [96, 128]}, 40_000),
        full=("bdenet-w32", 170),
    ),
}


def ablate(
    paper: str,
    data: PathLike,
    out: Path,
    *,
    full: bool = False,
    samples: int | None = None,
    rows: Sequence[str] = (),
    seeds: int | None = None,
    boxes: PathLike | None = None,
    flip_test: bool = False,
    changes: Mapping[str, Any] | None = None,
    extra: Sequence[PathLike] = (),
    device: str = "auto",
    threads: int | None = None,
) -> str:
    """Train every row that `out` has not finished, and give the table.

    Without `seeds`, the baseline runs twice and every other row once.
    """
    if paper not in ABLATIONS:
        raise unknown("paper", paper, ABLATIONS)
    ablation = ABLATIONS[paper]
    recipe, shared, epochs = ablation.small[0], ablation.small[1], None
    if full:
        (recipe, epochs), shared = ablation.full, {}
    samples = samples or (None if full else ablation.small[2])
    for name in set(rows) - ablation.rows.keys():
        raise unknown("row", name, ablation.rows)
    if ablation.kind != "top-down" and (boxes or flip_test):
        raise FeatherposeError("Given boxes and the flip test need a top-down network.")
    if boxes and boxes != "gt" and not Path(boxes).is_file():
        raise FeatherposeError(f"{boxes}: no such file")
    chosen = [name for name in ablation.rows if name in rows or not rows]
    runs = [(name, seed) for name in chosen for seed in range(seeds or 1 + (name == "baseline"))]
    begun = [path.parent for path in out.glob(f"*-seed0/{settings.FILE_NAME}")]
    if not begun:
        require_empty(out)
    # The rows that version 0.1.0 began share the recipe's own loss, and so must the rest.
    if all("box_loss" in (settings.RunSettings.read(run).request.changes or {}) for run in begun):
        shared = shared | ablation.baseline_loss
    folders = [out / f"{name}-seed{seed}" for name, seed in runs]
    for run, (name, seed) in zip(folders, runs, strict=True):
        say(f"Row {run.name}")
        train(
            data,
            run,
            recipe=recipe,
            settings=shared | dict(changes or {}) | ablation.rows[name][0],
            epochs=None if samples else epochs,
            samples=samples,
            extra=extra,
            seed=seed,
            resume=(run / settings.FILE_NAME).exists(),
            device=device,
            threads=threads,
        )
    threads = threads or default_threads()
    rates = _frame_rates(folders, ablation.kind, threads)
    scores = [
        evaluate(data, run, boxes=boxes or "gt", flip_test=flip_test, threads=threads)
        if boxes or flip_test
        else Manifest.read(run / FILE_NAME).accuracy
        for run in folders
    ]
    table = [
        _row(ablation, run, name, seed, fps, accuracy)
        for run, (name, seed), fps, accuracy in zip(folders, runs, rates, scores, strict=True)
    ]
    protocol = {key: value for key, value in scores[0]["protocol"].items() if key != "model"}
    protocol |= {"recipe": recipe, "machine": describe_machine(), "threads": threads}
    write_json(
        out / "ablation.json",
        header("ablation", VERSION) | {"protocol": protocol, "rows": table},
        1,
    )
    for key, file, title in (
        ("GMACs", "macs", "GMACs"),
        ("fps", "speed", "frames a second, network alone"),
    ):
        points = {
            f"{row['row']} (seed {row['seed']})": (row[key], 100 * row["AP"]) for row in table
        }
        scatter(out / f"accuracy-against-{file}.png", points, title, "keypoint AP")
    text = _table(table, protocol)
    with atomic(out / "ablation.md") as temporary:
        temporary.write_text(text, encoding="utf-8")
    return text


def _frame_rates(runs: list[Path], kind: str, threads: int) -> list[float]:
    """The networks take turns, so that a busy moment slows them all alike."""
    manifests = [Manifest.read(run / FILE_NAME).networks[kind] for run in runs]
    networks = [
        Runtime(threads=threads).open(run / manifest.file)
        for run, manifest in zip(runs, manifests, strict=True)
    ]
    blank = np.zeros((1, *manifests[0].size[::-1], 3), np.uint8)
    times = np.empty((_TIMED_TURNS, len(runs)))
    for turn, row in np.ndindex(times.shape):
        start = time.perf_counter()
        networks[row](blank)
        times[turn, row] = time.perf_counter() - start
    return (1 / np.median(times, 0)).tolist()


def _row(
    ablation: Ablation, run: Path, name: str, seed: int, fps: float, accuracy: dict[str, Any]
) -> dict[str, Any]:
    network, published = (
        Manifest.read(run / FILE_NAME).networks[ablation.kind],
        ablation.rows[name][1],
    )
    return {
        "row": name,
        "seed": seed,
        "parameters": network.parameters,
        "GMACs": network.gmacs,
        "fps": fps,
        "samples": network.training["samples"],
        "held_out_loss": network.training["held_out_loss"],
        **{key: accuracy.get(key) for key in ("box_AP", "mean_OKS", "AP")},
        "paper_AP": published and published / 100,
    }


def _table(rows: list[dict[str, Any]], protocol: dict[str, Any]) -> str:
    lines = [
        "| Row | Seed | Parameters (M) | GMACs | Frames/s | Held-out loss | Box AP | Mean OKS | AP "
        "| The paper's AP (full size, full COCO) |",
        "|---" * 10 + "|",
    ]
    for row in rows:
        scores = (row[key] for key in ("box_AP", "mean_OKS", "AP", "paper_AP"))
        form = "| {row} | {seed} | {parameters:.2f} | {GMACs:.3f} | {fps:.0f} | {held_out_loss:.4g}"
        cells = ("n/a" if score is None else f"{100 * score:.1f}" for score in scores)
        lines.append(" | ".join([form.format(**row), *cells]) + " |")
    lines += ["", f"Each row saw {rows[0]['samples']:,} samples."]
    if len(seeds := [row for row in rows if row["row"] == rows[0]["row"]]) > 1:
        ap, loss = (np.ptp([row[key] for row in seeds]) for key in ("AP", "held_out_loss"))
        lines[-1] += (
            f" The seeds of {rows[0]['row']} differ by {100 * ap:.1f} AP and {loss:.2g} in "
            "held-out loss, so gaps of that order are noise."
        )
    words = "; ".join(f"{key}: {value}" for key, value in describe_protocol(protocol).items())
    return "\n".join(lines) + f"\n\nProtocol: {words}.\n"
