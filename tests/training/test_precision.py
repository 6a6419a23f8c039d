import pytest
import torch

from featherpose.networks import create
from featherpose.training.engine import precision

CPU = torch.device("cpu")


@pytest.mark.parametrize(("native", "dtype"), [(False, torch.float32), (True, torch.bfloat16)])
def test_only_a_device_that_has_bfloat16_uses_it(native, dtype, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: native)
    with precision.mixed(CPU):
        heatmaps = create("pyramid-mobile", keypoints=3)(torch.randn(2, 3, 64, 64))
    assert heatmaps.dtype == dtype


@pytest.mark.parametrize(("native", "tolerance"), [(False, 1e-5), (True, 0.02)])
@pytest.mark.parametrize("side", [3, 5])
@pytest.mark.parametrize("stride", [1, 2])
def test_depthwise_layers_get_the_gradients_of_float32(
    stride, side, native, tolerance, monkeypatch
):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: native)
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(8, 8, side, stride, side // 2, groups=8, bias=False)
    x = torch.randn(4, 8, 15, 16, requires_grad=True)
    exact = layer(x)
    with precision.mixed(CPU):
        rough = layer(x.bfloat16() if native else x)
    direction = torch.randn_like(exact)
    gradients = (
        torch.autograd.grad((y * direction).sum(), [x, layer.weight]) for y in (exact, rough)
    )
    for wanted, found in zip(*gradients, strict=True):
        assert (found - wanted).norm() < tolerance * wanted.norm()


def test_pooling_and_concatenation_get_their_usual_gradients(monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    x = torch.randn(2, 4, 5, 6, requires_grad=True)

    def loss():
        both = torch.cat([x * x.mean((2, 3), keepdim=True), x[:, :3].sin()], 1)
        return (both.mean((2, 3)) * torch.arange(7)).square().sum()

    with precision.mixed(CPU):
        fast = loss()
    torch.testing.assert_close(torch.autograd.grad(fast, x), torch.autograd.grad(loss(), x))
