import numpy as np
import pytest
import torch

from featherpose import Skeleton
from featherpose.inference.codecs import CODECS, grid
from featherpose.inference.codecs.codec import Prior, Targets
from featherpose.inference.codecs.softmax import SoftmaxCodec


def as_output(name, target):
    return np.log(target + 1e-12) + 10 if name == "softmax" else target


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("softmax", 0.25),
        ("gaussian", 2.01),
        ("gaussian-udp", 0.1),
        ("gaussian-dark", 0.1),
        ("gaussian-udp-dark", 0.1),
    ],
)
def test_targets_survive_a_round_trip(name, pixels):
    points = np.random.default_rng(0).uniform(40, (150, 210), (5, 17, 2))
    found, scores = CODECS[name].decode(as_output(name, CODECS[name].encode(points, (192, 256))))
    assert np.abs(found - points).max() < pixels
    assert scores.min() > 0.9


@pytest.mark.parametrize("name", CODECS)
def test_a_mirrored_output_unflips_onto_the_plain_one(name):
    codec, points = CODECS[name], np.random.default_rng(1).uniform(40, 150, (1, 200, 2))
    mirrored = codec.encode(points * (-1, 1) + (191, 0), (192, 256))
    found, _ = codec.decode(codec.unflip(as_output(name, mirrored)))
    assert abs((found - points)[..., 0].mean()) < (
        1.3 if name in ("gaussian", "gaussian-dark") else 0.2
    )


@pytest.mark.parametrize(
    ("share", "weight", "held"), [(0.3, 0.8, True), (0.3, 0, False), (0.03, 1, False)]
)
def test_a_prior_settles_a_doubt_but_neither_moves_a_peak_nor_raises_its_score(share, weight, held):
    codec, size, places = CODECS["softmax"], (96, 128), np.array([[30.0, 50], [70, 50]])
    weak, strong = codec.encode(places, size)
    logits = np.log(share * weak + (1 - share) * strong)[None] + 10
    found, scores = codec.decode(logits, Prior(places[:1] + 3, np.array([weight])))
    np.testing.assert_allclose(found[0], places[0 if held else 1], atol=0.5)
    assert scores[0] == pytest.approx(share if held else 1 - share, abs=0.03)


def test_mean_shift_finds_the_middle_of_a_broad_map_and_ignores_a_far_peak():
    codec = SoftmaxCodec(Skeleton.from_names(["hip", "tail"], sigmas=[0.09, 0.09]))
    size, joint = (160, 192), np.array([[60.0, 100]])
    broad = grid.gaussians(grid.to_cells(joint), size, 2.5)
    bump, sharp, far = (codec.encode(joint + x, size) for x in ((12, 0), 0, (0, -80)))
    logits = np.log([broad / broad.sum() + 0.2 * bump, sharp + 0.5 * far]).swapaxes(0, 1) + 10
    plain, shifted = CODECS["softmax"].decode(logits), codec.decode(logits)
    before, after = (np.linalg.norm(points[0] - joint, axis=1) for points, _ in (plain, shifted))
    assert before[0] > 8 > 4 > after[0]
    assert after[1] < 0.1
    np.testing.assert_array_equal(shifted[1], plain[1])


@pytest.mark.parametrize(("shares", "right"), [((0.2, 0.4), 1), ((0.02, 0.04), 0)])
def test_a_pair_on_one_peak_is_parted_if_it_has_a_second(shares, right):
    codec = SoftmaxCodec(Skeleton.from_names(["left_ankle", "right_ankle"]))
    feet = np.array([[30.0, 150], [110, 150]])
    front, back = codec.encode(feet, (160, 192))
    points, _ = codec.decode(np.log([[(1 - x) * front + x * back for x in shares]]) + 10)
    np.testing.assert_allclose(points[0], feet[[0, right]], atol=0.5)


def test_a_map_that_says_not_here_scores_low_and_keeps_its_place():
    codec = CODECS["softmax"]
    found, scores = codec.decode(
        np.log(codec.encode(np.array([[[30.0, 50]]]), (96, 128)) + 1e-12) - 4
    )
    assert scores[0, 0] < 0.02
    np.testing.assert_allclose(found[0, 0], (30, 50), atol=0.3)


@pytest.mark.parametrize("name", CODECS)
def test_descending_a_codecs_own_loss_finds_the_points(name):
    codec, points = CODECS[name], torch.tensor([[[21.0, 30.5], [40.2, 18.0]]])
    np.testing.assert_allclose(
        codec.encode(points, (64, 64)), codec.encode(points.numpy(), (64, 64)), atol=1e-6
    )
    there = torch.ones(1, 2)
    heatmaps = torch.zeros(1, 2, 16, 16, requires_grad=True)
    optimiser = torch.optim.Adam([heatmaps], 0.1)
    for _ in range(200):
        optimiser.zero_grad()
        sum(
            codec.loss(heatmaps, Targets(points, there, there, there), (64, 64)).values()
        ).backward()
        optimiser.step()
    found, scores = codec.decode(heatmaps.detach().numpy())
    np.testing.assert_allclose(found, points, atol=2.01)
    assert scores.min() > 0.9


@pytest.mark.parametrize("name", CODECS)
def test_distillation_is_least_for_the_teachers_own_maps(name):
    teacher, noise = torch.randn(2, 2, 3, 8, 8, generator=torch.Generator().manual_seed(0)) - 4
    loss = CODECS[name].distillation_loss
    assert loss(teacher, teacher, 1).item() == pytest.approx(0, abs=1e-6)
    assert min(loss(noise, teacher, 1), loss(teacher + 1, teacher, 1)) > 0.05
