"""Codecs: how a point becomes a training target, and a network's output becomes a point again."""

from featherpose.inference.codecs.codec import Codec
from featherpose.inference.codecs.gaussian import GaussianCodec
from featherpose.inference.codecs.softmax import SoftmaxCodec

CODECS: dict[str, Codec] = {
    "softmax": SoftmaxCodec(),
    "gaussian": GaussianCodec(unbiased=False, dark=False),
    "gaussian-udp": GaussianCodec(unbiased=True, dark=True),  # UDP decodes as DARK does
    "gaussian-dark": GaussianCodec(unbiased=False, dark=True),
    "gaussian-udp-dark": GaussianCodec(unbiased=True, dark=True),
}
