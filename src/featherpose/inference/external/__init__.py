"""Other projects' ONNX exports, recognised from their inputs, outputs and metadata."""

from pathlib import Path

from featherpose.inference.external import heatmaps, rtmo, rtmpose, yolo
from featherpose.inference.external.export import Export, Recognised
from featherpose.inference.runtime import Runtime

KINDS = {
    "Ultralytics YOLO pose, with the metadata that its export writes": yolo.recognise,
    "RTMO": rtmo.recognise,
    "RTMPose and RTMW": rtmpose.recognise,
    "heatmap networks such as ViTPose and HRNet": heatmaps.recognise,
}


def recognise(path: Path, runtime: Runtime) -> Recognised:
    export = Export(path, runtime)
    for kind in KINDS.values() if export.takes_pictures else ():
        if found := kind(export):
            return found
    raise export.refused(f"These are read: {'; '.join(KINDS)}.")
