"""Top-down networks that give Gaussian heatmaps at a quarter of their input: ViTPose, HRNet."""

import re

import numpy as np

from featherpose.geometry import Array, Size
from featherpose.inference.codecs import CODECS
from featherpose.inference.codecs.codec import Decoder, Prior
from featherpose.inference.codecs.grid import STRIDE
from featherpose.inference.external import crops
from featherpose.inference.external.export import Export, Recognised
from featherpose.inference.external.skeletons import BY_COUNT, by_count
from featherpose.inference.runtime import Session

_CLASSIC = CODECS["gaussian-dark"]
_CLASSIC_OVERSHOOT = 0.75  # cells


def recognise(export: Export) -> Recognised | None:
    """A segmentation network has maps too, so more must point to poses than their size."""
    if len(export.names) != 1 or re.search("logit|seg|mask|depth", export.names[0].lower()):
        return None
    size, run = export.size or crops.USUAL_SIZE, export.session(crops.IMAGENET)
    shapes = [x.shape for x in export.probe(run, crops.sample_crop(size))]
    if not shapes or shapes[0][2:] != (size[1] / STRIDE, size[0] / STRIDE):
        return None
    count, portrait = shapes[0][1], 4 * size[0] == 3 * size[1]
    usual = (portrait and count in (*BY_COUNT, 14, 25)) or (
        size == (256, 256) and count in (16, 17, 21)
    )
    if not ("heatmap" in export.names[0].lower() or (usual and export.size)):
        return None
    codec = _CLASSIC if _is_classic(run, size, count) else _CornerAligned(size)
    return crops.top_down(export, "heatmaps", size, run, codec)


class _CornerAligned(Decoder):
    """UDP (Huang et al., 2020): the first and last cells lie on the edges of the crop."""

    def __init__(self, size: Size) -> None:
        self._stretch = np.array(size) / (np.array(size) - STRIDE)

    def decode(self, heatmaps: Array, prior: Prior | None = None) -> tuple[Array, Array]:
        points, scores = _CLASSIC.decode(heatmaps)
        return points * self._stretch, scores

    def unflip(self, heatmaps: Array) -> Array:
        return heatmaps[..., ::-1]


def _is_classic(run: Session, size: Size, count: int) -> bool:
    """Whether cell i lies on pixel 4 i, as in HRNet. The file does not say, but a mirror shows it.

    A point's column and its mirror image's then add up to more than the last column, which is just
    what they add up to under UDP. The two readings differ by up to four pixels of the crop.
    """
    crop, order = crops.sample_crop(size), by_count(count, "").flip_order
    shifted = np.concatenate([np.roll(crop, pixels, 2) for pixels in range(STRIDE)])
    (points, scores), (mirrored, again) = (
        _CLASSIC.decode(run(images)[0]) for images in (shifted, shifted[:, :, ::-1])
    )
    sums = (points + mirrored[:, order])[..., 0] / STRIDE - (size[0] / STRIDE - 1)
    sums = sums[(np.minimum(scores, again[:, order]) > 0.5) & (np.abs(sums) < 2)]
    return len(sums) >= 3 * STRIDE and bool(np.median(sums) > _CLASSIC_OVERSHOOT / 2)
