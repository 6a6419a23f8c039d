"""Augmentation, target assignment and losses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import toy_dataset

from featherpose import COCO, SAMPLE, FeatherposeError, Skeleton, geometry
from featherpose.datasets.dataset import ABSENT, HIDDEN, UNKNOWN, VISIBLE, Dataset, Picture
from featherpose.datasets.opening import open_dataset
from featherpose.inference.codecs import CODECS
from featherpose.inference.manifest import BUNDLED, Manifest, locate
from featherpose.inference.snapping import REACH, snap
from featherpose.networks import create
from featherpose.networks.layers import Conv
from featherpose.training.config import recipes
from featherpose.training.config.recipe import NO_AUGMENTATION
from featherpose.training.data import augment, occlusion
from featherpose.training.data.batches import Batches
from featherpose.training.engine.distributed import Ranks
from featherpose.training.engine.norms import restate_norms
from featherpose.training.losses import assigners, keypoints
from featherpose.training.outputs.onnx_file import read_weights
from featherpose.training.tasks import TASKS, init

CPU = torch.device("cpu")
CLEAN = {"hsv": (0, 0, 0), "degrade": 0, "backlight": 0, "erase": 0, "nobody": 0}
NARROW = {
    "ghostpose-s": {"width": 0.125},
    "yolopose-s6": {"width": 0.125},
    "bdenet-w32": {"width": 8, "stem": 8},
}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    with open_dataset(toy_dataset(tmp_path_factory.mktemp("toy"))) as splits:
        return splits.parts["train"]


def make_task(name, data, **changes):
    [recipe] = recipes.choose(name, {"size": [128, 128], "start": "nothing"} | NARROW.get(name, {}))
    recipe = replace(recipe, test_side=128, **changes)
    task = TASKS[recipe.kind](recipe, data, init.build(recipe, data.skeleton, 0, True))
    task.to(CPU)
    return task


def draw_batch(task, count=12):
    torch.manual_seed(0)
    indices = [i % len(task.samples) for i in range(count)]
    arrays = task.samples.batch(indices, (128, 128), np.random.default_rng(0))
    return task.prepare({key: torch.from_numpy(x) for key, x in arrays.items()}, (128, 128))


@pytest.mark.parametrize("name", ["bundled-detector", "bundled-bdenet-n"])
def test_a_gather_from_one_flat_tensor_gives_the_hosts_images(toy, name):
    data = replace(toy, pictures=toy.pictures + one_person((0, 300), toy.skeleton).pictures * 6)
    task = make_task(name, data, scale=(0.3, 1.2))
    host = draw_batch(task, 36)
    task.samples.cache.move_to(CPU, 0)
    gathered = draw_batch(task, 36)
    assert "sources" in gathered.keys() - host.keys()
    assert (host["images"] - gathered["images"]).abs().mean((1, 2, 3)).max() < 4
    assert (host["images"] - gathered["images"]).abs().median() < 0.5


@pytest.mark.parametrize(
    "name", ["bundled-detector", "bundled-ghostpose-n", "bundled-bdenet-n", "ghostpose-s"]
)
def test_nothing_in_a_step_depends_on_a_value(toy, name):
    """Tensors on the meta device have none, so whatever would wait for a GPU fails there."""
    task, meta = make_task(name, toy), torch.device("meta")
    task.samples.fixed_shapes = True
    task.samples.cache.move_to(CPU, 0)
    first, second = (
        task.samples.batch(range(4), (128, 128), np.random.default_rng(i)) for i in (0, 1)
    )
    assert {k: x.shape for k, x in first.items()} == {k: x.shape for k, x in second.items()}
    task.to(meta)
    task.samples.cache.pixels = task.samples.cache.pixels.to(meta)
    batch = task.prepare({k: torch.from_numpy(x).to(meta) for k, x in first.items()}, (128, 128))
    sum(task.loss(task.model(batch["images"]), batch).values()).backward()
    assert all(parameter.grad is not None for parameter in task.network.parameters())


@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize("name", ["ghostpose-n", "ghostpose-s", "bdenet-n"])
def test_labels_stay_on_their_pixels(toy, name, flip):
    changes = {"flip": flip, "mosaic": 0.8, "tumble": 0.5, "stretch": 0.3}
    batch = {
        k: x.numpy() for k, x in draw_batch(make_task(name, toy, **CLEAN, **changes), 24).items()
    }
    labelled = np.argwhere(batch["visibility"] > ABSENT)
    assert len(labelled) > 40
    for place in labelled:
        x, y = batch["keypoints"][tuple(place)].round().astype(int)
        # In a mirror, the fin that was painted as the right one is the left one.
        assert (
            batch["images"][place[0], :, y, x].argmax()
            == ([0, 2, 1] if flip else [0, 1, 2])[place[-1]]
        )


def test_points_that_leave_the_tile_become_unlabelled(toy):
    points, shift = np.array([[5.0, 5], [30, 5], [90, 90]]), np.array([[1.0, 0, 0], [0, 1, 0]])
    moved, visibility = augment.move_points(
        points, np.array([2, 2, UNKNOWN]), shift, np.array([0, 0, 20, 20]), toy.skeleton
    )
    assert visibility.tolist() == [2, ABSENT, UNKNOWN]
    np.testing.assert_array_equal(moved, points)


def test_without_sure_pairs_nothing_is_mirrored():
    recipe, rng = replace(recipes.RECIPES["bdenet-n"][0], flip=1), np.random.default_rng(0)
    assert not augment.turn(recipe, Skeleton.from_names("abc"), rng)[1]


@pytest.mark.parametrize("people", ["nobody", "no points"])
@pytest.mark.parametrize(
    "name", ["ghostpose-n", "ghostpose-s", "yolopose-s6", "bundled-bdenet-n", "bdenet-w32"]
)
def test_an_unlabelled_batch_gives_a_finite_loss_and_gradient(toy, name, people):
    task = make_task(name, toy)
    batch = draw_batch(task, 2)
    batch["visibility"][:] = UNKNOWN
    if people == "nobody" and "counted" in batch:
        batch["counted"][:] = False
    loss = sum(task.loss(task.model(batch["images"]), batch).values())
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in task.model.parameters())


def test_unknown_points_teach_nothing_and_absent_ones_only_a_low_score():
    output = torch.zeros(1, 2, 4, 4, requires_grad=True)
    truth = keypoints.targets(torch.full((1, 2, 2), 8.0), torch.tensor([[UNKNOWN, ABSENT]]), 0.7)
    sum(CODECS["softmax"].loss(output, truth, (16, 16)).values()).backward()
    assert not output.grad[0, 0].any()
    assert output.grad[0, 1].min() == output.grad[0, 1].max() > 0


def test_a_partly_labelled_picture_teaches_no_background(toy):
    extra = [replace(picture, complete=False) for picture in toy.pictures]
    task = make_task("ghostpose-n", replace(toy, pictures=toy.pictures + extra), extra=1)
    batch = draw_batch(task, 2)
    found = task.model(batch["images"])
    found.logits.retain_grad()
    task.loss(found, batch)["score"].backward()
    matches = assigners.task_aligned_assign(found, batch["boxes"], batch["counted"])
    assert 0 < found.logits.grad.count_nonzero() <= matches.chosen.sum()


def test_anchors_match_at_the_centre_cell_and_its_two_nearest():
    found = create("yolopose-s6", width=0.125)(torch.zeros(2, 3, 128, 128))
    boxes = torch.tensor([[[35.0, 40, 47, 52]]])  # centred at (41, 46); only 19x27 and 44x40 fit
    matches = assigners.anchor_assign(found, boxes, torch.tensor([[True]]))
    chosen = matches.candidate[matches.chosen]
    assert {tuple(x) for x in found.anchors[chosen].tolist()} == {(19, 27), (44, 40)}
    assert {tuple(x) for x in found.centres[chosen].tolist()} == {
        (43.5, 43.5),
        (35.5, 43.5),
        (43.5, 51.5),
    }


def test_a_point_snaps_to_its_own_peak_and_not_a_neighbours():
    peaks = CODECS["softmax"].encode(np.array([[41.0, 52], [110, 50]]), (160, 128))
    heatmap = np.log(peaks[0] + 2 * peaks[1] + 1e-9)[None]
    guess, box = np.array([[[48.0, 45]]], "f4"), np.array([[20, 10, 60, 110]])
    [points], [certainty] = snap(heatmap, guess, box, REACH)
    np.testing.assert_allclose(points[0], (41, 52), atol=1.6)  # the guess pulls a little
    assert certainty[0] > 0.5


def test_a_refined_point_goes_on_from_a_bump_to_the_middle_of_a_broad_peak():
    broad, bump = CODECS["softmax"].encode(np.array([[80.0, 64], [92, 64]]), (160, 128))
    heatmap = np.log((broad / broad.max()) ** 0.1 + 0.7 * bump / bump.max() + 1e-9)[None]
    guess, box = np.array([[[80.0, 64]]]), np.array([[0, 0, 300, 300]])
    plain, refined = (snap(heatmap, guess, box, REACH, x)[0][0, 0, 0] for x in (False, True))
    assert plain > 87 > 84 > refined


def test_one_peak_is_surer_on_a_larger_person():
    heatmap = np.log(CODECS["softmax"].encode(np.array([[80.0, 64]]), (160, 128)) + 1e-9) / 4
    points, boxes = np.tile([80.0, 64], (2, 1, 1)), np.array([[0, 0, 40, 40], [0, 0, 300, 300]])
    [small], [large] = snap(heatmap, points, boxes, REACH)[1]
    assert small < 0.4 < 0.8 < large <= 1


def test_ranks_share_an_epoch_without_padding():
    shares = [Batches(range(15), 5, 0, Ranks(torch.device("cpu"), i, 2)) for i in range(2)]
    assert sorted(i for share in shares for step in range(3) for i in share.indices(step)) == list(
        range(15)
    )


@pytest.mark.parametrize(
    ("name", "layer", "rows"),
    [("bdenet-n", "points.weight", 1), ("ghostpose-n", "head.points.0.weight", 3)],
)
def test_points_of_the_same_name_keep_their_weights(name, layer, rows):
    old, network = create(name, keypoints=3).state_dict(), create(name, keypoints=2)
    fresh = network.state_dict()[layer].clone()
    init.transfer(
        network,
        old,
        Skeleton.from_names(["a", "b", "left_c"]),
        Skeleton.from_names(["Left C", "z"]),
    )
    assert torch.equal(network.state_dict()[layer][:rows], old[layer][2 * rows :])
    assert torch.equal(network.state_dict()[layer][rows:], fresh[rows:])


def test_fine_tuning_fits_sizes_to_the_data_but_keeps_what_the_user_set(toy):
    for changes, side in (({}, 256), ({"test_side": 640}, 640)):
        finder, placer = (
            init.resolve(r, toy, changes) for r in recipes.choose("fine-tune", changes)
        )
        assert (finder.long_side, placer.size) == (side, (160, 160))


def one_person(head_to_feet, skeleton=COCO):
    """COCO's points in a row across the sample photo, in a box around them."""
    points = (320, 240) + np.linspace(-0.5, 0.5, len(skeleton))[None, :, None] * head_to_feet
    boxes = geometry.box_around(points) + np.array([-20, -20, 20, 20])
    labels = (
        boxes,
        points,
        np.full(points.shape[:2], VISIBLE, np.int8),
        np.array([9e3]),
        np.array([False]),
    )
    return Dataset("one", skeleton, [Picture(0, SAMPLE, (640, 480), *labels)])


def test_a_batch_has_one_size_and_the_people_whom_it_suits():
    standing, lying = (one_person(way).pictures for way in ((0, 300), (300, 0)))
    data = Dataset("two shapes", COCO, standing * 3 + lying)
    [recipe] = recipes.choose("bdenet-n", {"size": [32, 96], "other_sizes": [[96, 32]]})
    recipe = replace(recipe, **NO_AUGMENTATION | {"other_sizes": recipe.other_sizes})
    batches = Batches(TASKS["top-down"].training_set(data, recipe), 4, 0, Ranks(CPU))
    drawn = [batches.make((step, recipe.size)) for step in range(80)]
    standing_in = {(32, 96): [], (96, 32): []}
    for batch, size in drawn:
        assert batch["images"].shape == (4, size[1], size[0], 3)
        standing_in[size].extend(np.ptp(batch["keypoints"], axis=1).argmax(1))
    assert 0.65 < len(standing_in[32, 96]) / 320 < 0.9
    assert not any(standing_in[96, 32])
    assert 0.9 < np.mean(standing_in[32, 96]) < 1, "the main size also shows a few of the others"


@pytest.mark.parametrize("frozen", [False, True])
def test_frozen_batch_norm_keeps_its_statistics_and_still_learns(frozen):
    [recipe] = recipes.choose("bdenet-n", {"freeze_norm": frozen})
    task = TASKS["top-down"](recipe, one_person((0, 300)), create("bdenet-n"))
    task.train_mode()
    task.model(255 * torch.rand(2, 3, 64, 64)).sum().backward()
    norm = next(x for x in task.network.modules() if isinstance(x, torch.nn.BatchNorm2d))
    assert norm.running_mean.any() != frozen
    assert norm.weight.grad.any()


def test_restated_batch_norm_predicts_as_before_and_the_same_on_live_statistics():
    torch.manual_seed(0)
    network = torch.nn.Sequential(Conv(3, 8, 3), Conv(8, 8, 3)).eval()
    images = 3 * torch.randn(16, 3, 32, 32) + 2
    before = network(images).detach()
    restate_norms(network, [images])
    torch.testing.assert_close(network(images), before, atol=1e-4, rtol=0)
    torch.testing.assert_close(network.train()(images), before, atol=1e-3, rtol=0)


def test_small_people_are_learnt_in_the_small_crop():
    changes = {"size": [64, 192], "other_sizes": [[32, 96]], "enough_zoom": 0.5}
    [recipe] = recipes.choose("bdenet-n", changes)
    recipe = replace(recipe, **NO_AUGMENTATION | {"other_sizes": recipe.other_sizes})
    rng, shares = np.random.default_rng(0), []
    for height in (20, 400):
        samples = TASKS["top-down"].training_set(one_person((0, height)), recipe)
        shares.append(np.mean([samples.choose_size((64, 192), rng) == (32, 96) for _ in range(50)]))
    assert shares[0] > 0.6 > 0.1 > shares[1]


@pytest.mark.parametrize(("degrees", "sides"), [(0, (20, 60)), (-90, (60, 20)), (180, (20, 60))])
def test_a_turned_box_keeps_its_centre(degrees, sides):
    box = augment.turned_box(np.array([10, 0, 30, 60.0]), degrees)
    np.testing.assert_allclose([box[2:] - box[:2], (box[2:] + box[:2]) / 2], [sides, (20, 30)])


@pytest.mark.parametrize(
    ("head_to_feet", "changes", "upright"),
    [((0, 300), {}, True), ((300, 0), {}, False), ((300, 0), {"test_upright": True}, True)],
)
def test_crops_are_turned_upright_only_if_the_data_stands(head_to_feet, changes, upright):
    placer = recipes.choose("fine-tune", changes)[1]
    placer = init.resolve(placer, one_person(head_to_feet), changes)
    assert placer.test_upright is upright


@pytest.mark.parametrize(
    ("bodies", "changes", "tumble", "crop"),
    [
        ([(120, 0), (-120, 10), (110, -20)], {}, 0.06, (192, 96)),
        ([(120, 0), (-120, 10), (0, 120)], {}, 1, (160, 160)),
        ([(120, 0), (-120, 10), (0, 120)], {"tumble": 0.2}, 0.2, (160, 160)),
        ([(440, 0), (0, 440)], {}, 1, (192, 192)),
        ([(440, 160)], {}, 0.06, (256, 128)),
    ],
)
def test_crops_suit_the_size_of_the_animals_and_their_headings(bodies, changes, tumble, crop):
    mouse = Skeleton.from_names(["snout", "back", "tail"])
    pictures = [one_person(body, mouse).pictures[0] for body in bodies]
    placer = recipes.choose("fine-tune", changes)[1]
    placer = init.resolve(placer, Dataset("mice", mouse, pictures), changes)
    assert (placer.tumble, placer.size) == (tumble, crop)


def test_a_close_up_scene_leaves_out_part_of_the_body():
    def points_shown(half_body):
        changes = {"half_body": half_body, "mosaic": 0, "tumble": 0, "scale": (1, 1)}
        task = make_task("ghostpose-n", one_person((0, 300)), **changes)
        batch = task.samples.batch([0] * 20, (128, 128), np.random.default_rng(0))
        assert batch["counted"].all()
        return (batch["visibility"] > ABSENT).sum() / 20

    assert points_shown(0) == 17
    assert 6 < points_shown(1) < 13


@pytest.mark.parametrize("cover", ["erase", "neighbour"])
def test_covered_points_become_hidden_and_keep_their_place(cover):
    data = one_person((300, 0))
    plain, covered = (
        {k: x.numpy() for k, x in draw_batch(make_task("bdenet-n", data, **changes), 40).items()}
        for changes in (NO_AUGMENTATION, NO_AUGMENTATION | {cover: 1})
    )
    np.testing.assert_array_equal(covered["keypoints"], plain["keypoints"])
    x, y = plain["keypoints"][0].round().astype(int).T
    changed = (covered["images"][..., y, x] != plain["images"][..., y, x]).any(1)
    hidden = covered["visibility"] == HIDDEN
    assert 0 < hidden.mean() < 0.5
    assert changed[hidden].mean() > 0.95
    assert changed[~hidden].mean() < 0.1


def test_a_silhouette_follows_only_the_labelled_limbs():
    skeleton = Skeleton.from_names("abc", [(0, 1), (1, 2)])
    points, visibility = np.array([[20.0, 20], [20, 80], [80, 80]]), np.array([2, 1, UNKNOWN])
    labels = points[None], visibility[None] > ABSENT, occlusion.strokes(skeleton)
    [[mask]] = occlusion.silhouettes(*map(torch.from_numpy, labels), (100, 120)).numpy()
    assert (mask[50, 20], mask[80, 50], mask[80, 80]) == (pytest.approx(1), 0, 0)


def test_score_only_trains_the_score_and_nothing_else():
    data = one_person((0, 300))
    recipe = init.resolve(recipes.choose("bundled-score", {})[0], data, {})
    network = init.build(recipe, COCO, 0, True)
    TASKS["top-down"](recipe, data, network).train_mode()
    learning = {name.split(".")[0] for name, x in network.named_parameters() if x.requires_grad}
    assert learning == {"score"}
    assert not network.backbone.training


@pytest.mark.parametrize("name", ["pyramid-mobile", "ghostpose-mobile"])
def test_a_backbone_can_give_up_hard_swish_and_keep_its_weights(name):
    before, after = (create(name, hard_swish=x) for x in (True, False))
    for network, expected in ((before, True), (after, False)):
        assert any(type(x) is torch.nn.Hardswish for x in network.backbone.modules()) == expected
    after.load_state_dict(before.state_dict())


def test_a_deepened_network_starts_as_its_source():
    source = Manifest.read(locate("default")).networks["top-down"]
    changes = {"depths": [2, 3, 2, 1]}
    recipe = recipes.choose("fine-tune", changes)[1]
    recipe = init.resolve(recipe, one_person((0, 300)), changes)
    deep = init.build(recipe, COCO, 0, True).eval()
    shallow = create(source.network, **source.switches).eval()
    init.transfer(shallow, read_weights(BUNDLED / source.file), COCO, COCO)
    images = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    assert [len(blocks) for blocks in deep.residuals] == [2, 3, 2, 1]
    torch.testing.assert_close(deep(images), shallow(images))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"widths": [64, 48, 32, 16]}, "keeps its model"),
        ({"start": "bdenet-n", "depths": [1, 1, 1, 1]}, "depths"),
    ],
)
def test_fine_tuning_refuses_another_architecture(changes, message):
    recipe = recipes.choose("fine-tune", changes)[1]
    with pytest.raises(FeatherposeError, match=message):
        init.build(init.resolve(recipe, one_person((0, 300)), changes), COCO, 0, True)


@pytest.mark.parametrize(
    ("miss", "marks", "oks"), [(0, VISIBLE, 1), (40, VISIBLE, 0), (0, ABSENT, 0)]
)
def test_the_learned_score_is_taught_the_oks_of_the_heatmaps_own_points(miss, marks, oks):
    points, logit = torch.tensor([[[21.0, 30], [17, 12]]]), torch.zeros(1, requires_grad=True)
    heatmaps = CODECS["softmax"].encode(points + miss, (64, 96)).log()
    truth = keypoints.targets(points, torch.full((1, 2), marks), 0.7)
    keypoints.pose_score_loss(
        logit, heatmaps, truth, torch.tensor([900.0]), torch.full((2,), 0.07)
    ).backward()
    assert 0.5 - logit.grad.item() == pytest.approx(oks, abs=0.01)
