"""What other projects' top-down networks share: MMPose's crop, and scores with no upper bound."""

from functools import partial

import numpy as np

from featherpose.geometry import Array, Size
from featherpose.inference.codecs.codec import Decoder
from featherpose.inference.cropping import Cropper
from featherpose.inference.external.export import Export, Recognised
from featherpose.inference.external.skeletons import by_count
from featherpose.inference.manifest import CROP_PADDING, NetworkManifest
from featherpose.inference.runtime import Session
from featherpose.inference.top_down import TopDown
from featherpose.media.images import SAMPLE, read_image
from featherpose.media.warp import Sampling

IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
USUAL_SIZE = 192, 256

_SAMPLING = Sampling(fill=(0, 0, 0), shrink=2.0)  # they have learnt from crops that alias a little
_SAMPLE_BOX = np.array([172.0, 88, 465, 479])
_SURE_PEAK, _MIN_SCORE = 0.9, 0.25


def sample_crop(size: Size) -> Array:
    """A batch of one clear person, to try a network on."""
    photo, cropper = read_image(SAMPLE), _cropper(size)
    return cropper.cut(photo, photo.shape[1::-1], cropper.matrix(_SAMPLE_BOX))[None]


def top_down(export: Export, name: str, size: Size, run: Session, codec: Decoder) -> Recognised:
    """`run` gives one output, which `codec` decodes.

    Most networks peak near 1 at a clear joint, but some of RTMW's near 8. Those are scaled down by
    what they give for the sample photo, so that a hidden joint still scores little.
    """
    [maps] = run(sample_crop(size))
    peak = float(np.quantile(maps.reshape(maps.shape[1], -1).max(1), 0.75))
    gain = _SURE_PEAK / peak if peak > 1.5 else 1.0
    network = NetworkManifest(export.path.name, name, size=size, codec="external")
    skeleton = by_count(maps.shape[1], str(export.path))
    build = partial(TopDown, network, skeleton, codec=codec, cropper=_cropper(size))
    return Recognised(
        "top-down", network, skeleton, lambda x: [gain * run(x)[0]], build, _MIN_SCORE
    )


def _cropper(size: Size) -> Cropper:
    return Cropper(size, CROP_PADDING, _SAMPLING, shift=0.5)
