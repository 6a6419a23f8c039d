"""What a codec must do.

Its training half calls only methods of the tensors that it is given, so a codec never imports
torch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from featherpose.geometry import Array, Size

Tensor = Any


class Prior(NamedTuple):
    """Where points are expected, in pixels of the network's input."""

    points: Array  # (N, K, 2)
    weights: Array  # (N, K) from 0, no say, to 1
    flip_order: Sequence[int] = ()  # each point's partner on the other side


class Targets(NamedTuple):
    """The labels of a batch of crops."""

    points: Tensor  # (B, K, 2) in pixels of the input
    labelled: Tensor  # (B, K) whether the point has a place
    presence: Tensor  # (B, K) what the point should score
    known: Tensor  # (B, K) whether the labels say if the point is there


class Decoder(Protocol):
    """The half that prediction needs."""

    def decode(self, heatmaps: Array, prior: Prior | None = None) -> tuple[Array, Array]:
        """Points in pixels of the input, and their scores in 0..1."""

    def unflip(self, heatmaps: Array) -> Array:
        """The output for a mirrored input, moved back onto the input itself."""


class Codec(Decoder, Protocol):
    initial_bias: float | None
    """Where the bias of a fresh network's last layer starts, if that matters."""

    def encode(self, points: Tensor, size: Size) -> Tensor:
        """The target for (..., 2) points, as an array or a tensor, whichever they are."""

    def loss(self, heatmaps: Tensor, targets: Targets, size: Size) -> dict[str, Tensor]:
        """Named terms that add up to the loss."""

    def distillation_loss(self, heatmaps: Tensor, teacher: Tensor, cells: float) -> Tensor:
        """How far the output is from a teacher's, resampled from `cells` times as many cells."""


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """0 if nothing has weight, so that a batch with no labels gives a finite loss."""
    return (values * weights).sum() / weights.sum().float().clamp(min=1e-3)


def softplus(logits: Tensor) -> Tensor:
    return logits.logaddexp(logits.new_zeros(()))


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return softplus(logits) - logits * target
