import json
from pathlib import Path
from typing import Annotated

from typer import Option

from featherpose.cli.shared import Json, ModelName, print_table
from featherpose.progress import say


def export(
    out: Annotated[
        Path, Option(metavar="FOLDER", help="A new folder, which then loads as a model.")
    ],
    model: ModelName = "default",
    format: Annotated[str, Option(metavar="NAME", help="onnx, openvino or int8.")] = "onnx",
    data: Annotated[
        Path | None, Option(metavar="PATH", help="For int8: a dataset to calibrate and score on.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write deployable files, checked against their source."""
    from featherpose.deploy import export as exporting
    from featherpose.evaluation.evaluate import describe_protocol

    if data and format != "int8":
        say("--data is used only with --format int8.")
    facts = exporting.export(model, out, format, data)
    if as_json:
        print(json.dumps(facts, indent=1))
        return
    print(
        f"{out}: within {facts['largest_difference_px']:.3f} px of {model} on non-square pictures"
    )
    if format == "int8":
        before, after = 100 * facts["AP_before"], 100 * facts["AP_after"]
        print(f"AP {before:.1f} -> {after:.1f} ({before - after:.1f} points lost)")
        before, after = facts["ms_before"], facts["ms_after"]
        print(f"{before:.1f} -> {after:.1f} ms a picture ({before / after:.2f}x the speed)")
        print(f"on {facts['machine']}")
        print_table(
            [
                ("calibrated on", facts["calibrated_on"]),
                *describe_protocol(facts["protocol"]).items(),
            ]
        )
