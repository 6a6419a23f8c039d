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
from featherpose.evaluation import metrics, protocols
from featherpose.evaluation.evaluate import describe_protocol
from featherpose.files import atomic
from featherpose.inference.manifest import Manifest
from featherpose.poses import Poses

_SHOWN = 6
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
) -> None:
    scores = {k: v for k, v in manifest.accuracy.items() if isinstance(v, float)}
    networks = [
        {"kind": kind, "network": n.network, "size": "{}x{}".format(*n.size)} | n.training
        for kind, n in manifest.networks.items()
    ]
    body = [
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
        *(_curves(kind, history) for kind, history in histories.items()),
    ]
    if found:  # a detector alone gives no poses
        pairs = sorted(metrics.pairs(data, protocols.as_predictions(found)), key=lambda p: -p.oks)
        body += [
            "<h2>Error by joint</h2>",
            _joints(data, pairs),
            "<h2>Best predictions</h2>",
            "<p>The label is on the left, and the prediction on the right.</p>",
            _gallery(data, found, pairs[:_SHOWN]),
            "<h2>Worst predictions</h2>",
            _gallery(data, found, pairs[::-1][:_SHOWN]),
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
    for name in dict.fromkeys(name for entry in history for name in list(entry)[2:]):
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
    return _image(content, "png", f"Curves of the {kind} network")


def _joints(data: Dataset, pairs: list[metrics.Pair]) -> str:
    rows = []
    for name, column in zip(
        data.skeleton.names, np.array([pair.errors for pair in pairs]).T, strict=True
    ):
        errors = column[~np.isnan(column)]
        placed = errors[np.isfinite(errors)]
        median = f"{np.median(placed):.1%}" if len(placed) else ""
        rows.append(
            [name, len(errors), median, f"{np.mean(errors <= 0.05):.0%}" if len(errors) else ""]
        )
    return _table(
        ["Joint", "Labelled", "Median error, of the box's longer side", "Within 5%"], rows
    )


def _gallery(data: Dataset, found: Sequence[Poses], pairs: list[metrics.Pair]) -> str:
    figures = []
    for pair in pairs:
        picture = data.pictures[pair.picture]
        label = labels_as_poses(picture, data.skeleton)[pair.person]
        guess = found[pair.picture][slice(0) if pair.guess is None else pair.guess]
        both = np.hstack([tile(picture, poses, label.boxes[0]) for poses in (label, guess)])
        content = io.BytesIO()
        Image.fromarray(both).save(content, "JPEG", quality=80)
        words = f"{picture.path.name}: " + (f"OKS {pair.oks:.2f}" if len(guess) else "not found")
        image = _image(content, "jpeg", words)
        figures.append(f"<figure>{image}<figcaption>{escape(words)}</figcaption></figure>")
    return f'<div class="gallery">{"".join(figures)}</div>'
