"""RTMPose, RTMW and DWPose, as MMDeploy exports them: SimCC's bins across and down."""

import numpy as np

from featherpose.geometry import Array
from featherpose.inference.codecs.simcc import SimCC
from featherpose.inference.external import crops
from featherpose.inference.external.export import Export, Recognised

_OUTPUTS = "simcc_x", "simcc_y"


def recognise(export: Export) -> Recognised | None:
    size, raw = export.size or crops.USUAL_SIZE, export.session(crops.IMAGENET)
    if sorted(export.names) == list(_OUTPUTS):
        order = [export.names.index(name) for name in _OUTPUTS]
    elif len(export.names) == 2 and size[0] != size[1]:  # then their lengths tell them apart
        order = [0, 1]
    else:
        return None
    shapes = [x.shape for x in export.probe(raw, crops.sample_crop(size))]
    if not shapes or len(shapes[0]) != 3:
        return None
    _, count, bins = shapes[order[0]]
    split = bins // size[0]
    if not split or [shapes[i] for i in order] != [(1, count, split * side) for side in size]:
        return None

    def run(images: Array) -> list[Array]:
        outputs = raw(images)
        return [np.concatenate([outputs[i] for i in order], 2)]

    return crops.top_down(export, "rtmpose", size, run, SimCC(size, split))
