"""RTMO, as MMDeploy exports it."""

from functools import partial

import numpy as np

from featherpose.geometry import Array
from featherpose.inference.external.export import Export, Recognised
from featherpose.inference.external.skeletons import by_count
from featherpose.inference.external.whole_picture import ExternalOneStage, as_ours
from featherpose.inference.manifest import NetworkManifest

_COLOURS = (0, 0, 0), (1, 1, 1)
_MIN_SCORE, _NMS_IOU = 0.5, 0.65
_OUTPUTS = "dets", "keypoints"


def recognise(export: Export) -> Recognised | None:
    if sorted(export.names) != sorted(_OUTPUTS):
        return None
    size, raw = export.size or (640, 640), export.session(_COLOURS, bgr=True)

    def run(images: Array) -> list[Array]:
        outputs = raw(images)
        return [outputs[export.names.index(name)] for name in _OUTPUTS]

    def session(images: Array) -> list[Array]:
        found, points = run(images)
        return as_ours(found[..., :4], found[..., 4], points)

    shapes = [x.shape for x in export.probe(run, np.zeros((1, size[1], size[0], 3), np.uint8))]
    if not shapes or shapes[0][2:] != (5,) or shapes[1][3:] != (3,):
        return None
    network = NetworkManifest(export.path.name, "rtmo", size=size)
    skeleton = by_count(shapes[1][2], str(export.path))
    build = partial(
        ExternalOneStage, network, skeleton, fixed=True, centred=False, nms_iou=_NMS_IOU
    )
    return Recognised("one-stage", network, skeleton, session, build, _MIN_SCORE)
