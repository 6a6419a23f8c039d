import copy

import pytest
import torch
from torch import nn

from featherpose.training.config.recipe import Recipe
from featherpose.training.config.recipes import RECIPES
from featherpose.training.engine.optimisers import build_optimiser, orthogonalised
from featherpose.training.engine.state import rate_at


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


def test_stacking_filters_of_many_shapes_changes_none_of_their_steps():
    torch.manual_seed(0)
    shapes = (4, 8, 3), (16, 8, 1), (8, 20, 1), (3, 5, 1)
    together = nn.Sequential(*(nn.Conv2d(*shape, bias=False) for shape in shapes))
    alone, recipe = copy.deepcopy(together), Recipe("", (0, 0), optimiser="muon")
    for ours, twin in zip(together, alone, strict=True):
        ours.weight.grad = torch.randn_like(ours.weight)
        twin.weight.grad = ours.weight.grad.clone()
        build_optimiser(twin, recipe).step()
    build_optimiser(together, recipe).step()
    for ours, twin in zip(together, alone, strict=True):
        torch.testing.assert_close(ours.weight, twin.weight)


def test_both_top_down_papers_decay_their_rates_as_hrnet_does():
    for name, first in (("bdenet-w32", 1e-4), ("hrnet-w32", 1e-3)):
        rates = [rate_at(RECIPES[name][0], epoch / 210, 1) for epoch in (0, 169, 170, 205)]
        assert rates == pytest.approx([first, first, first / 10, first / 100])


def test_a_warm_up_lasts_its_steps_however_late_the_first_one_comes():
    recipe = Recipe("", (0, 0), schedule="linear", rate=1, warmup_steps=100)
    assert [rate_at(recipe, 0.2, step) for step in (0, 50, 100)] == pytest.approx([0.05, 0.525, 1])
