import copy

import pytest
import torch
from torch import nn

from featherpose.training.optimisers import build_optimiser, orthogonalised
from featherpose.training.recipes import Recipe


@pytest.mark.parametrize("shape", [(3, 16, 64), (3, 64, 16)])
def test_orthogonalising_evens_out_singular_values_and_keeps_directions(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * torch.tensor([1e-4, 1, 1e3]).view(3, 1, 1)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices) @ right.mT
    torch.testing.assert_close(values, values.diagonal(0, 1, 2).diag_embed(), atol=1e-3, rtol=0)
    assert (values.diagonal(0, 1, 2) - 1).abs().max() < 0.35
    assert not orthogonalised(torch.zeros(shape)).any()


def test_muon_moves_filters_as_torch_moves_matrices_and_the_rest_as_adamw():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(4, 8, 3, bias=False), nn.Conv2d(8, 2, 1))
    ours.to(memory_format=torch.channels_last)
    first = ours[0].weight.detach().flatten(1).clone()
    matrix, output = nn.Parameter(first.clone()), copy.deepcopy(ours[1]).weight
    recipe = Recipe("", (0, 0), optimiser="muon", rate=0.01, weight_decay=0.1)
    optimisers = [
        build_optimiser(ours, recipe),
        torch.optim.Muon([matrix], 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([output], 0.01, (0.9, 0.99), weight_decay=0.1),
    ]
    for _ in range(3):
        for weight, twin in ((ours[0].weight, matrix), (ours[1].weight, output)):
            weight.grad = torch.randn_like(weight)
            twin.grad = weight.grad.reshape(twin.shape).clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours[0].weight.flatten(1) - matrix).norm() < 0.03 * (matrix - first).norm()
    torch.testing.assert_close(ours[1].weight, output)
