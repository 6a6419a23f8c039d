"""A run's report: one HTML file with nothing outside it."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from featherpose.datasets.contact_sheet import labels_as_poses, tile
from featherpose.datasets.dataset import Dataset
from featherpose.evaluation import metrics
from featherpose.evaluation.evaluate import describe_protocol
from featherpose.files import atomic
from featherpose.inference.manifest import Manifest
from featherpose.poses import Poses
from featherpose.training.outputs.verdict import NEAR, Errors, Verdict

_SHOWN = 6
_PURPOSES = {
    "detector": "finds each animal",
    "one-stage": "finds each animal and guesses its points",
    "top-down": "places the points in a crop of one animal",
}
_CURVES = {
    "loss": "the sum of the others, which training lowers",
    "score": "how wrongly it says where there is an animal",
    "box": "how far its boxes are from the labelled ones",
    "oks": "how far its points are off, for the animal's size",
    "distance": "the same, but counting the far misses in full",
    "snap": "how far the peaks of its heatmaps are from the labels",
    "position": "how far its heatmaps are from the labels",
    "presence": "how wrongly it says whether a point can be seen",
    "pose score": "how wrongly it rates its own poses",
    "distillation": "how far its heatmaps are from the teacher's",
    "val AP": "COCO's average precision, which rewards finding all and placing them closely",
    "val mean_OKS": "how alike the poses and their labels are, from 0 to 1",
    "val PCK5": "the share of points within 5% of the box's longer side",
    "val box_AP": "the average precision of the boxes alone",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 68em; margin: 2em auto; padding: 0 1em }}
img {{ max-width: 100% }}
table {{ border-collapse: collapse; margin: 1em 0 }}
th, td {{ text-align: left; padding: .2em 1.5em .2em 0; border-bottom: 1px solid #ddd }}
figure {{ margin: 0; overflow-wrap: anywhere; font-size: 13px }}
.verdict {{ background: #f3f5f8; border-left: 4px solid #48c; padding: .1em 1em }}
.gallery {{ display: grid; gap: 1em;
  grid-template-columns: repeat(auto-fill, minmax(min(28em, 100%), 1fr)) }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def write_report(
    path: Path,
    manifest: Manifest,
    histories: dict[str, list[dict[str, Any]]],
    data: Dataset,
    found: Sequence[Poses],
    verdict: Verdict | None,
) -> None:
    scores = {k: v for k, v in manifest.accuracy.items() if isinstance(v, float)}
    networks = [
        {"kind": kind, "network": n.network, "size": "{}x{}".format(*n.size)} | n.training
        for kind, n in manifest.networks.items()
    ]
    body = []
    if verdict:  # a detector alone gives no poses
        title, evidence, advice = map(escape, verdict)
        body.append(
            f'<div class="verdict"><h2>{title}</h2><p>{evidence}</p><p><b>{advice}</b></p></div>'
        )
        body += _errors(data, found)
    body += [
        "<h2>Accuracy</h2>",
        _table(
            [k.replace("_", " ") for k in scores], [[f"{100 * v:.1f}" for v in scores.values()]]
        ),
        "<p>All out of 100. PCK5 is the share of points within 5% of the box's longer side.</p>",
        _table(["Protocol", ""], describe_protocol(manifest.accuracy["protocol"]).items()),
        "<h2>Training</h2>",
        _table(
            ["", *(n["kind"] for n in networks)],
            (
                [key.replace("_", " "), *(n.get(key, "") for n in networks)]
                for key in list(networks[-1])[1:]
            ),
        ),
        "<p>Losses, on the left, should fall, and validation, on the right, should rise. The "
        "learning rate falls to the end of every run, so both level off even in a short one.</p>",
        *(_curves(kind, history) for kind, history in histories.items()),
    ]
    page = _PAGE.format(
        title=escape(f"Training report: {path.resolve().parent.name}"), body="\n".join(body)
    )
    with atomic(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _table(titles: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', titles)}{''.join(line('td', row) for row in rows)}</table>"


def _image(content: io.BytesIO, kind: str, words: str) -> str:
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="{escape(words)}" src="data:image/{kind};base64,{encoded}">'


def _curves(kind: str, history: list[dict[str, Any]]) -> str:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    losses, scores = figure.subplots(1, 2, sharex=True)
    names = dict.fromkeys(name for entry in history for name in list(entry)[2:])
    for name in names:
        samples, values = zip(*((e["samples"], e[name]) for e in history if name in e), strict=True)
        if name.startswith("val "):
            scores.plot(samples, values, "o-", label=name[4:].replace("_", " "))
        else:
            losses.plot(samples, values, label=name, linewidth=2 if name == "loss" else 1)
    losses.set(title=f"{kind}: training loss", xlabel="samples", yscale="log")
    boxes = "ground-truth boxes" if kind == "top-down" else "whole pictures"
    scores.set(title=f"{kind} alone: validation on {boxes}", xlabel="samples", ylim=(0, 1))
    for plot in (losses, scores):
        plot.grid(alpha=0.3)
        if plot.lines:
            plot.legend(fontsize=8, ncols=2)
    scores.set_visible(bool(scores.lines))
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    meanings = [
        (n.removeprefix("val ").replace("_", " "), _CURVES[n]) for n in _CURVES if n in names
    ]
    return (
        f"<h3>The {kind} network, which {_PURPOSES[kind]}</h3>"
        + _image(content, "png", f"Curves of the {kind} network")
        + _table(["Curve", "Shows"], meanings)
    )


def _errors(data: Dataset, found: Sequence[Poses]) -> list[str]:
    errors = Errors.of(data, found)
    worst = sorted(errors.pairs, key=lambda pair: -np.nanmax(pair.errors))
    placed = [pair for pair in worst if pair.guess is not None]
    galleries = {
        "Misplaced points": [pair for pair in placed if np.nanmax(pair.errors) > NEAR],
        "Missed": [pair for pair in worst if pair.guess is None],
        "Best predictions": placed[::-1],
    }
    body = ["<h2>Error by point</h2>", _points(data, errors)]
    for title, pairs in galleries.items():
        shown = _gallery(data, found, pairs[:_SHOWN]) if pairs else "<p>None.</p>"
        body += [f"<h2>{title}</h2>", shown]
    return body


def _points(data: Dataset, errors: Errors) -> str:
    rows = []
    for name, shares, pixels in zip(
        data.skeleton.names, errors.shares.T, errors.pixels.T, strict=True
    ):
        labelled, placed = np.sum(~np.isnan(shares)), np.isfinite(shares)
        cells = ["", "", ""]
        if placed.any():
            cells = [f"{x:.1f}" for x in np.quantile(pixels[placed], (0.5, 0.9))]
            cells.append(f"{np.median(shares[placed]):.1%}")
        near = f"{np.sum(shares <= NEAR) / labelled:.0%}" if labelled else ""
        rows.append([name, labelled, *cells, near])
    titles = ["Median error, pixels", "9 in 10 within, pixels", "Median, of the box's longer side"]
    return _table(["Point", "Labelled", *titles, f"Within {NEAR:.0%}"], rows)


def _gallery(data: Dataset, found: Sequence[Poses], pairs: list[metrics.Pair]) -> str:
    figures = []
    for pair in pairs:
        picture = data.pictures[pair.picture]
        label = labels_as_poses(picture, data.skeleton)[pair.person]
        guess = found[pair.picture][slice(0) if pair.guess is None else pair.guess]
        both = np.hstack([tile(picture, poses, label.boxes[0]) for poses in (label, guess)])
        content = io.BytesIO()
        Image.fromarray(both).save(content, "JPEG", quality=80)
        outcome = "no pose matches it."
        if len(guess):
            k = int(np.nanargmax(pair.errors))
            pixels = np.linalg.norm(guess.keypoints[0, k] - label.keypoints[0, k])
            outcome = f"the prediction: {data.skeleton.names[k]} is {pixels:.1f} pixels off."
        words = f"{picture.path.name}. Left, the label. Right, {outcome}"
        image = _image(content, "jpeg", words)
        figures.append(f"<figure>{image}<figcaption>{escape(words)}</figcaption></figure>")
    return f'<div class="gallery">{"".join(figures)}</div>'
