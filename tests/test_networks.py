import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import toy_dataset

import featherpose
from featherpose import FeatherposeError
from featherpose.inference.runtime import Runtime
from featherpose.networks import NETWORKS, create
from featherpose.networks.cost import PAPER_COSTS, PAPER_SIZES, count
from featherpose.networks.hrnet import branch_block
from featherpose.networks.layers import ECA, CoordinateAttention, GhostConv, WeightedSum
from featherpose.training.ablation import ABLATIONS
from featherpose.training.config import recipes
from featherpose.training.losses import iou_losses, keypoints
from featherpose.training.outputs.onnx_file import read_weights, write_onnx
from featherpose.training.tasks import TASKS


def test_a_bde_block_starts_close_to_its_input():
    torch.manual_seed(0)
    x = torch.randn(8, 24, 16, 12)
    assert (branch_block(24, bde=True, eca=False)(x) - x.relu()).std() < 0.1


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_builds_runs_and_exports(name, tmp_path):
    torch.manual_seed(0)
    repeats = {"modules": (1, 1, 1)} if name.endswith("w32") else {}  # each is like the others
    network = create(name, keypoints=5, **repeats)
    network(torch.randn(2, 3, 128, 128))  # gives batch norm statistics that differ
    deployed = TASKS[NETWORKS[name].kind].deployed(network)
    write_onnx(deployed, tmp_path / "n.onnx")
    weights = read_weights(tmp_path / "n.onnx")
    for key, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            torch.testing.assert_close(weights[key], tensor, atol=1e-3, rtol=1e-3)
    network.load_state_dict(weights, strict=False)
    images = np.random.default_rng(0).integers(256, size=(3, 128, 64, 3), dtype=np.uint8)
    outputs = Runtime().open(tmp_path / "n.onnx")(images)
    for ours, expected in zip(outputs, deployed.session()(images), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3 * np.abs(expected).max())


def test_eight_bits_halve_a_file_and_keep_its_weights(tmp_path):
    torch.manual_seed(0)
    deployed = TASKS["top-down"].deployed(create("dinopose-s", keypoints=3))
    files = [tmp_path / f"{bits}.onnx" for bits in (8, 16)]
    for file in files:
        write_onnx(deployed, file, int(file.stem))
    assert files[0].stat().st_size < 0.53 * files[1].stat().st_size
    small, exact = map(read_weights, files)
    assert small.keys() == exact.keys()
    assert all((small[k] - exact[k]).abs().max() <= exact[k].abs().max() / 200 for k in exact)
    images = np.random.default_rng(0).integers(256, size=(1, 64, 48, 3), dtype=np.uint8)
    [rough], [fine] = (Runtime().open(file)(images) for file in files)
    assert np.abs(rough - fine).max() < 0.05 * np.ptp(fine)


@pytest.mark.parametrize("name", PAPER_COSTS)
def test_costs_are_near_the_papers(name):
    ours = count(NETWORKS[name], PAPER_SIZES[NETWORKS[name].kind])
    # The 7.1 that is published for HRNet is 7.65 billion in units of 2^30.
    gmacs = 7.65 if name == "hrnet-w32" else PAPER_COSTS[name].gmacs
    assert ours.parameters == pytest.approx(PAPER_COSTS[name].parameters, rel=0.06)
    assert ours.gmacs <= 1.06 * gmacs


@pytest.mark.parametrize("paper", ABLATIONS)
def test_every_row_of_an_ablation_is_different(paper):
    ablation = ABLATIONS[paper]
    costs = {
        (count(recipe.config, (64, 64)), recipe.box_loss)
        for row, _ in ablation.rows.values()
        for recipe in recipes.choose(ablation.small[0], ablation.baseline_loss | row)
    }
    assert len(costs) == len(ablation.rows)


@pytest.mark.parametrize("name", ["ghostpose-n", "bdenet-n"])
def test_either_kind_stands_on_a_timm_backbone(name):
    output = create(name, backbone="resnet18")(torch.zeros(2, 3, 64, 96))
    assert getattr(output, "heatmaps", output).shape == (2, 17, 16, 24)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: create("resnet"), "bdenet-w32"),
        (lambda: create("bdenet-n", ghost=True), "eca"),
        (lambda: create("ghostpose-n", neck="fpn"), "bifpn, panet"),
        (lambda: create("ghostpose-n", ghost="maybe"), "bool"),
        (lambda: create("ghostpose-n", backbone="nonsense"), "timm"),
        (lambda: recipes.choose("bdenet-n", {"mosaic": 1}), "mosaic does not apply to bdenet-n"),
        (lambda: recipes.choose("ghostpose-n", {"codec": "gaussian"}), "does not apply"),
        (lambda: recipes.choose("bdenet-n", {"freeze": True}), "does not apply"),
        (lambda: recipes.choose("bdenet-w32", {"learned_score": True}), "does not apply"),
        (lambda: recipes.choose("bdenet-n", {"codec": "simcc"}), "softmax, gaussian"),
        (lambda: recipes.choose("bdenet-n,ghostpose-n", {}), "top-down"),
        (lambda: recipes.choose("fast", {}), "fine-tune"),
        (lambda: recipes.choose("bdenet-n", {"speed": 1}), "eca.*rate"),
        (lambda: recipes.choose("ghostpose-s", {"size": [600, 600]}), "576x576 or 640x640"),
    ],
)
def test_mistakes_name_what_is_valid(call, message):
    with pytest.raises(FeatherposeError, match=message):
        call()


def test_box_losses_by_hand():
    # They share 2 x 2 of 8 + 16 - 4. The hull is 6 x 4, and the centres are (2, 1) apart.
    a, b = torch.tensor([0.0, 0, 4, 2]), torch.tensor([2.0, 0, 6, 4])
    assert iou_losses.eiou_loss(a, b).item() == pytest.approx(1 - 4 / 20 + 5 / 52 + 0 / 36 + 4 / 16)
    v = 4 / np.pi**2 * (np.arctan(2) - np.arctan(1)) ** 2
    assert iou_losses.ciou_loss(a, b).item() == pytest.approx(0.8 + 5 / 52 + v * v / (0.8 + v))


def test_the_oks_term_by_hand():
    value = keypoints.keypoint_similarity(
        torch.tensor([[3.0, 4]]), torch.zeros(1, 2), torch.tensor(100.0), torch.tensor([0.1])
    )
    assert value.item() == pytest.approx(np.exp(-25 / (2 * 100 * 0.2**2)))


def test_bifpn_fusion_by_hand():
    fusion = WeightedSum(3)
    fusion.weights.data = torch.tensor([1.0, 3, -2])
    assert fusion(*torch.tensor([10.0, 20, 99])).item() == pytest.approx(70 / 4.0001, abs=1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@torch.no_grad()
def test_coordinate_attention_by_hand():
    layer = CoordinateAttention(1).eval()
    layer.shared.conv.weight.fill_(1)
    for gate, weight in ((layer.row_gate, 1 / 8), (layer.column_gate, -1 / 8)):
        gate.weight.fill_(weight)
        gate.bias.zero_()
    x = np.array([[0.0, 1, 2], [1, 2, 3]])
    rows, columns = (z * (z + 3) / 6 for z in (np.array([[1.0], [2]]), np.array([0.5, 1.5, 2.5])))
    found = layer(torch.tensor(x).float()[None, None])[0, 0]
    np.testing.assert_allclose(found, x * sigmoid(rows) * sigmoid(-columns), atol=1e-4)


@torch.no_grad()
def test_eca_by_hand():
    assert [ECA(c).conv.kernel_size[0] for c in (32, 64, 128, 256, 512)] == [3, 3, 5, 5, 5]
    layer, x = ECA(32), torch.arange(32.0).view(1, 32, 1, 1).expand(1, 32, 2, 2) / 10
    layer.conv.weight.copy_(torch.tensor([1.0, 0, 2]))
    assert layer(x)[0, 5, 0, 0].item() == pytest.approx(0.5 * sigmoid(0.4 + 2 * 0.6))


def test_a_ghost_module_about_halves_the_weights():
    kernels = [p.numel() for p in GhostConv(64, 128, 3).parameters() if p.ndim == 4]
    assert kernels == [64 * 64 * 9, 64 * 9]


def test_models_lists_both_kinds_of_thing(cli):
    out = cli("models").out
    assert all(name in out for name in [*NETWORKS, "default", "one-stage", "15.1"])


def test_the_developers_page_adds_a_network_that_trains_and_loads(tmp_path, monkeypatch):
    page = (Path(__file__).parent.parent / "docs" / "developing.md").read_text()
    module = types.ModuleType("tiny")
    monkeypatch.setitem(sys.modules, "tiny", module)
    exec(page.split("```python")[1].split("```")[0], vars(module))
    monkeypatch.setitem(NETWORKS, "tiny", module.TinyConfig())
    settings = {"network": "tiny", "width": 8, "size": [32, 32], "batch": 4}
    toy = toy_dataset(tmp_path / "toy")
    run = featherpose.train(toy, tmp_path / "run", recipe="bdenet-n", settings=settings, samples=8)
    assert featherpose.load(run)(featherpose.SAMPLE, boxes=[0, 0, 50, 50]).keypoints.shape == (
        1,
        3,
        2,
    )
