import pytest
import torch

from featherpose.networks import create
from featherpose.networks.layers import SeparableConv
from featherpose.training.engine import precision

CPU = torch.device("cpu")


@pytest.mark.parametrize(("native", "dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_only_a_device_that_has_bfloat16_uses_it(native, dtype, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: native)
    with precision.mixed(CPU):
        heatmaps = create("pyramid-mobile", keypoints=3)(torch.randn(2, 3, 64, 64))
    assert heatmaps.dtype == dtype


@pytest.mark.parametrize("stride", [1, 2])
def test_mixed_precision_gives_the_gradients_of_float32(stride, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: True)
    torch.manual_seed(0)
    layer, x = SeparableConv(8, 8, torch.nn.SiLU, stride), torch.randn(4, 8, 16, 16)
    exact = layer(x)
    with precision.mixed(CPU):
        rough = layer(x)
    direction, weights = torch.randn_like(exact), list(layer.parameters())
    gradients = (torch.autograd.grad((y * direction).sum(), weights) for y in (exact, rough))
    for wanted, found in zip(*gradients, strict=True):
        assert (found - wanted).norm() < 0.05 * wanted.norm()
