from importlib.util import find_spec
from typing import Annotated

from typer import Option

from featherpose.cli.shared import parse_size, print_table
from featherpose.inference.manifest import BUNDLED, Manifest, bundled_manifest, bundled_names
from featherpose.progress import say


def models(
    size: Annotated[
        str | None, Option(metavar="WIDTHxHEIGHT", help="Count at this size, not the papers'.")
    ] = None,
) -> None:
    """List the bundled models and the networks, with their costs."""
    rows: list[list[object]] = [
        ["model", "network", "input", "parameters (M)", "GMACs", "MB", "AP", "measured on"]
    ]
    for name in bundled_names():
        manifest = Manifest.read(bundled_manifest(name))
        protocol = manifest.accuracy["protocol"]
        first = (
            [name],
            [
                f"{100 * manifest.accuracy['AP']:.1f}",
                f"{protocol['data']}, {protocol['images']} images",
            ],
        )
        for i, network in enumerate(manifest.networks.values()):
            megabytes = (BUNDLED / network.file).stat().st_size / 1e6
            cost = [f"{network.parameters:.2f}", f"{network.gmacs:.2f}", f"{megabytes:.1f}"]
            lead, tail = ([""], ["", ""]) if i else first
            rows.append([*lead, network.network, "{}x{}".format(*network.size), *cost, *tail])
    print_table(rows)
    if not (find_spec("torch") and find_spec("timm")):
        say("With the 'train' extra, this also counts every network that can be trained.")
        return
    from featherpose.networks import NETWORKS
    from featherpose.networks import cost as costs

    rows = [
        [
            "network",
            "kind",
            "input",
            "parameters (M)",
            "GMACs",
            "the paper's parameters",
            "the paper's GMACs",
        ]
    ]
    for name, config in NETWORKS.items():
        at = parse_size(size) if size else costs.PAPER_SIZES[config.kind]
        counted = [f"{value:.2f}" for value in costs.count(config, at)]
        rows.append(
            [
                name,
                config.kind,
                "{}x{}".format(*at),
                *counted,
                *costs.PAPER_COSTS.get(name, ("", "")),
            ]
        )
    print()
    print_table(rows)
    print(
        "The papers' figures are at 640x640 for one-stage networks, and 192x256 for top-down ones."
    )
