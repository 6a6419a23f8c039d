"""Small graphs with other projects' interfaces, beside rtmlib and the real YOLO11n-pose."""

import json
import pickle
import re
import warnings

import numpy as np
import onnx
import pytest
import torch
from helpers import assert_same_people, toy_dataset
from torch.nn import functional

import featherpose
from featherpose import COCO, HALPE, HAND, SAMPLE, WHOLE_BODY, FeatherposeError
from featherpose.training import distillation

BOX = [110.0, 40, 330, 380]
DISCS = np.array([(150, 90), (290, 210), (200, 340)])  # red, green and blue
POSE = {"task": "pose", "stride": 32, "imgsz": [320, 320], "names": {0: "person"}}


@pytest.fixture(scope="module")
def rtmlib():
    return pytest.importorskip("rtmlib")


@pytest.fixture(scope="module")
def discs():
    y, x = np.mgrid[:420, :560]
    spots = np.exp(-((x[..., None] - DISCS[:, 0]) ** 2 + (y[..., None] - DISCS[:, 1]) ** 2) / 250)
    return (255 * spots).astype(np.uint8)


def export(path, forward, size, outputs, free=(), batch=1, **metadata):
    module = forward
    if not isinstance(forward, torch.nn.Module):
        module = type("Graph", (torch.nn.Module,), {"forward": staticmethod(forward)})()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.rand(batch, 3, size[1], size[0]),),
            path,
            dynamo=False,
            opset_version=17,
            input_names=["input"],
            output_names=outputs,
            dynamic_axes={"input": {axis: f"axis{axis}" for axis in free}},
        )
    graph = onnx.load(path)
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
    onnx.save(graph, path)
    return path


def colours(images, count):
    """Map k is bright where the picture has colour k % 3."""
    return ((images + 2.2) / 4.8)[:, [k % 3 for k in range(count)]]


def simcc(count, gain=1.0):
    def forward(images):
        maps = functional.interpolate(
            gain * colours(images, count), scale_factor=2, mode="bilinear"
        )
        return maps.amax(2), maps.amax(3)

    return forward


def centroids(images, count):
    """(B, count, 2) middles of what is bright in one channel alone."""
    weights = (images - images.mean(1, keepdim=True)).relu() ** 2
    ones = torch.ones_like(images)
    places = [(weights * (ones.cumsum(axis) - 0.5)).sum((2, 3)) for axis in (3, 2)]
    points = torch.stack(places, 2) / (weights.sum((2, 3))[..., None] + 1e-6)
    return points[:, [k % 3 for k in range(count)]]


@pytest.mark.parametrize(
    ("skeleton", "size", "gain"),
    [
        (COCO, (192, 256), 1),
        (HALPE, (192, 256), 1),
        (WHOLE_BODY, (288, 384), 8),
        (HAND, (256, 256), 1),
    ],
)
def test_rtmpose_agrees_with_rtmlib(tmp_path, rtmlib, discs, skeleton, size, gain):
    path = export(tmp_path / "a.onnx", simcc(len(skeleton), gain), size, ["simcc_x", "simcc_y"])
    poses = featherpose.load(path)(discs, boxes=[BOX, BOX])
    # rtmlib leaves the order of the colours to its caller, and MMPose trains on RGB.
    theirs, _ = rtmlib.RTMPose(str(path), size)(discs, [BOX])
    assert poses.skeleton == skeleton
    assert np.abs(poses.keypoints - theirs).max() < 1
    assert np.abs(poses.keypoints[0, :3] - DISCS).max() < 2
    assert 0.6 < poses.keypoint_scores.min() <= poses.keypoint_scores.max() <= 1


def test_heatmaps_agree_with_rtmlib(tmp_path, rtmlib, discs):
    def forward(images):
        return functional.avg_pool2d(colours(images, 17), 4)

    path = export(tmp_path / "a.onnx", forward, (192, 256), ["output_0"], free=[0])
    theirs, _ = rtmlib.ViTPose(str(path))(discs, [BOX])
    assert np.abs(featherpose.load(path)(discs, boxes=[BOX]).keypoints - theirs).max() < 1


class Gaussians(torch.nn.Module):
    """Our own trained network, with the grid of HRNet or that of UDP."""

    def __init__(self, model, classic):
        super().__init__()
        self.network, self.classic = distillation._network(model, "top-down", COCO), classic

    def forward(self, images):
        maps = self.network(images)
        maps = (maps - maps.amax((2, 3), keepdim=True)).exp()
        pixels = [
            torch.arange(n) * (4 if self.classic else (4 * n - 1) / (n - 1)) for n in (48, 64)
        ]
        x, y = ((each + 0.5) / (2 * len(each)) - 1 for each in pixels)
        grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)
        return functional.grid_sample(maps, grid[None], align_corners=False)


def test_the_grid_of_a_heatmap_network_is_found_by_trying_it(tmp_path, model, walker):
    boxes, found = model(walker).boxes, []
    for classic in (True, False):
        path = export(tmp_path / f"{classic}.onnx", Gaussians(model, classic), (192, 256), ["out"])
        found.append(featherpose.load(path)(walker, boxes=boxes).keypoints)
    pixel = 1.25 * (boxes[0, 3] - boxes[0, 1]) / 256
    # A hidden wrist may take either of two peaks. The wrong grid would move every point, by 2.
    assert np.median(np.abs(found[0] - found[1])) < 0.7 * pixel


def test_rtmo_agrees_with_rtmlib(tmp_path, rtmlib, discs):
    def forward(images):
        points = centroids(images, 17)
        box = torch.cat([points.amin(1), points.amax(1), images.amax((1, 2, 3))[:, None] / 300], 1)
        points = torch.cat([points, torch.full_like(points[..., :1], 0.9)], 2)
        return torch.stack([box, 0 * box], 1), torch.stack([points, 0 * points], 1)

    path = export(tmp_path / "a.onnx", forward, (640, 640), ["dets", "keypoints"])
    poses, (theirs, _) = featherpose.load(path)(discs), rtmlib.RTMO(str(path))(discs[..., ::-1])
    assert len(poses) == 1
    assert np.abs(poses.keypoints - theirs).max() < 1


@pytest.mark.parametrize("end_to_end", [False, True])
@pytest.mark.parametrize(
    ("size", "options", "columns"),
    [((320, 320), {}, 3), ((384, 224), {"batch": 2}, 2), ((320, 320), {"free": [0, 2, 3]}, 3)],
)
def test_every_layout_of_yolo_gives_the_same_points(
    tmp_path, discs, end_to_end, size, options, columns
):
    def forward(images):
        points = centroids(images, 3)
        low, high, score = points.amin(1), points.amax(1), 0.9 * images.amax((1, 2, 3))[:, None]
        points = torch.cat([points, torch.full_like(points[..., :1], 0.8)], 2)[..., :columns]
        head = [low, high, score, 1 + 0 * score]
        if not end_to_end:
            head = [(low + high) / 2, high - low, 0 * score, score]
        row = torch.cat([*head, points.flatten(1)], 1)
        return torch.stack([0 * row, row, 0 * row if end_to_end else row], 1 if end_to_end else 2)

    names = {"names": {0: "cat", 1: "dog"}, "kpt_names": {0: list("abc"), 1: list("abc")}}
    metadata = POSE | names | {"kpt_shape": [3, columns]}
    path = export(tmp_path / "a.onnx", forward, size, ["output0"], **options, **metadata)
    poses = featherpose.load(path)(discs)
    assert (len(poses), poses.skeleton.names) == (1, ("a", "b", "c"))
    assert np.abs(poses.keypoints - DISCS).max() < 1.5


@pytest.fixture(scope="module")
def yolo(data):
    return data / "peers" / "yolo11n-pose.onnx"


def test_real_yolo_scores_what_its_makers_code_does(yolo, data):
    assert featherpose.evaluate(data / "coco-mini", yolo)["AP"] == pytest.approx(0.492, abs=0.005)


def test_real_yolo_does_all_that_ours_do(yolo, data, model, walker, cli):
    other = featherpose.load(yolo)
    assert_same_people(other(walker), model(walker), 15)  # of 350 in height
    assert_same_people(other(walker), featherpose.load(yolo, backend="openvino")(walker), 0.1)
    assert_same_people(other(walker), pickle.loads(pickle.dumps(other))(walker), 0.1)
    assert [f.poses.ids.tolist() for f in other.track([walker] * 3)] == [[1]] * 3
    assert len(other(data / "faults/pictures/five-people-in-4k.jpg")) == 5
    assert "1 found" in cli("predict", "--sample", "--model", yolo, "--format", "openpose").out
    assert "an export already" in cli("export", "--model", yolo, "--out", "copy").err


def test_a_top_down_export_takes_its_people_from_our_detector(tmp_path, cli, walker):
    path = export(tmp_path / "whole.onnx", simcc(133), (192, 256), ["simcc_x", "simcc_y"])
    assert "1 found" in cli("predict", "--sample", "--model", path, "--format", "openpose").out
    [person] = json.loads((tmp_path / "featherpose-out/sample_keypoints.json").read_text())[
        "people"
    ]
    assert min(person["pose_keypoints_2d"][3 * 19 + 2 :: 3]) > 0  # the feet
    assert [len(person[f"{part}_keypoints_2d"]) for part in ("face", "hand_right")] == [210, 63]
    frames = featherpose.load(path).track([walker] * 2)
    assert [frame.poses.ids.tolist() for frame in frames] == [[1], [1]]
    assert (
        json.loads(cli("benchmark", "--model", path, "--repeats", 1, "--json").out)["rows"][0][
            "median_ms"
        ]
        > 0
    )


def test_a_hand_network_gets_boxes_at_the_wrists(tmp_path, model, photo):
    path = export(tmp_path / "hand.onnx", simcc(21), (256, 256), ["simcc_x", "simcc_y"])
    hands, person = featherpose.load(path)(photo, min_score=0.1), model(photo)
    for wrist in (person.point(f"{side}_wrist")[0] for side in ("left", "right")):
        assert any(featherpose.geometry.inside(wrist, box) for box in hands.boxes)
    assert len(hands) == 2


def test_an_animal_model_is_not_given_human_names(tmp_path):
    path = export(tmp_path / "rtmpose-m_ap10k.onnx", simcc(17), (256, 256), ["simcc_x", "simcc_y"])
    assert not featherpose.load(path).skeleton.named


def test_an_export_can_teach(tmp_path, capfd):
    path = export(tmp_path / "a.onnx", simcc(17, 5), (192, 256), ["simcc_x", "simcc_y"])
    data = toy_dataset(tmp_path / "data", names=("nose", "left_wrist", "right_wrist"))
    options = {"recipe": "bdenet-n", "samples": 8, "settings": {"batch": 4, "size": [64, 64]}}
    featherpose.train(data, tmp_path / "run", teacher=path, unlabelled=SAMPLE, **options)
    assert re.search(r"1 photos, [1-9] boxes, and points for [1-9] more", capfd.readouterr().err)


@pytest.mark.parametrize(
    ("forward", "size", "metadata"),
    [
        (lambda x: x.mean((2, 3)), (224, 224), {}),
        (lambda x: colours(x, 21), (256, 256), {}),
        (lambda x: colours(x, 21)[..., ::4, ::4], (512, 512), {}),
        (lambda x: colours(x, 64)[..., ::4, ::4], (192, 256), {}),
        (lambda x: colours(x, 56)[..., ::8, ::8].flatten(2), (320, 320), {}),
        (lambda x: colours(x, 56).flatten(2), (32, 32), POSE | {"task": "detect"}),
        (lambda x: colours(x, 50).flatten(2), (32, 32), POSE | {"kpt_shape": [17, 3]}),
        (lambda x: colours(x, 56).flatten(2), (32, 32), POSE | {"kpt_shape": "print(1)"}),
    ],
)
def test_what_cannot_be_identified_gets_one_line(tmp_path, forward, size, metadata):
    with pytest.raises(
        FeatherposeError, match=r"takes input \[1, 3, .*gives out .*RTMPose"
    ) as error:
        featherpose.load(export(tmp_path / "a.onnx", forward, size, ["out"], **metadata))
    assert "\n" not in str(error.value)


def test_a_checkpoint_is_never_unpickled(tmp_path, cli):
    (tmp_path / "best.pt").write_bytes(b"cos\nmkdir\n(S'opened'\ntR.")
    assert (
        "yolo export model=best.pt format=onnx" in cli("predict", SAMPLE, "--model", "best.pt").err
    )
    assert not (tmp_path / "opened").exists()
    (tmp_path / "bad.onnx").write_bytes(b"nonsense")
    assert "damaged" in cli("predict", SAMPLE, "--model", "bad.onnx").err


@pytest.mark.parametrize(
    ("name", "skeleton"), [("halpe26", HALPE), ("coco133", WHOLE_BODY), ("hand21", HAND)]
)
def test_named_skeletons_have_the_order_and_pairs_of_mmpose(rtmlib, name, skeleton):
    points = getattr(rtmlib.visualization.skeleton, name)["keypoint_info"].values()
    assert skeleton.names == tuple(point["name"] for point in points)
    partners = [skeleton.names[k] for k in skeleton.flip_order]
    assert partners == [point.get("swap") or point["name"] for point in points]
