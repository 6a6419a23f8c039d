import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import assert_same_people

import featherpose
from featherpose.deploy import int8, rewriting
from featherpose.deploy.graph import Graph
from featherpose.inference.manifest import BUNDLED
from featherpose.inference.runtime import Runtime, fold
from featherpose.threads import shared_out


def test_the_default_runs_in_int8_and_stays_near_its_float_source(model, float_model, walker):
    assert all(".int8." in file.name for file in model.files[1:])
    assert not any(".int8." in file.name for file in float_model.files)
    assert_same_people(model(walker), float_model(walker), pixels=0.005 * len(walker))


def test_int8_points_do_not_depend_on_threads_or_on_other_people(model, walker):
    boxes = np.array([[100.0, 20, 300, 400]]) + 7 * np.arange(5)[:, None]
    together = featherpose.load(threads=3)(walker, boxes=boxes).keypoints
    alone = [model(walker, boxes=box).keypoints[0] for box in boxes]
    np.testing.assert_allclose(together, alone, atol=1e-3)


@pytest.mark.parametrize("file", sorted(BUNDLED.glob("*.int8.onnx")), ids=lambda file: file.name)
def test_no_dense_weight_can_overflow_on_a_cpu_without_vnni(file):
    graph = onnx.load(file).graph
    kernels = [onnx.numpy_helper.to_array(x) for x in graph.initializer if len(x.dims) == 4]
    dense = [kernel for kernel in kernels if kernel.dtype == np.int8 and kernel.shape[1] > 1]
    assert len(dense) > 40
    assert 2 * 255 * max(int(np.abs(kernel).max()) for kernel in dense) < 2**15
    assert {node.domain for node in graph.node} == {""}


def test_padding_and_equalising_channels_change_no_output(walker, tmp_path):
    fold(BUNDLED / "pyramid-mobile.onnx", tmp_path / "folded.onnx")
    graph, rng = Graph(tmp_path / "folded.onnx"), np.random.default_rng(0)

    def heatmaps():
        session = onnxruntime.InferenceSession(graph.serialised())
        return session.run(None, {"images": walker[None, :384:2, 100:420:2]})[0]

    before = heatmaps()
    rewriting.pad_channels(graph)
    assert all(n.attributes["group"] % 16 == 0 for n in graph.convolutions() if n.depthwise)
    reach = {}
    for node in graph.nodes:  # all too large for a swish to be taken as linear
        widths = [len(reach[name]) for name in node.inputs if name in reach]
        width = len(graph.weights(node)[1]) if node.op == "Conv" else max(widths, default=0)
        reach[node.output] = rng.uniform(2, 20, width)
    assert len(rewriting.equalise(graph, reach)) > 50
    np.testing.assert_allclose(heatmaps(), before, atol=0.01)


@pytest.mark.parametrize(("name", "kind"), [("bdenet-n", "top-down"), ("ghostpose-n", "one-stage")])
def test_the_papers_networks_quantise_too(name, kind, walker, tmp_path):
    model = featherpose.load(name)
    pictures = np.stack([walker[i : 384 + i : 3, 100:388:3] for i in range(4)])
    int8.quantise(model, kind, [pictures], tmp_path / "int8.onnx")
    index = 0 if kind == "top-down" else -1
    exact = model.pipeline.sessions[kind](pictures)[index]
    rough = Runtime().open(tmp_path / "int8.onnx")(pictures)[index]
    assert 0 < np.abs(rough - exact).mean() < 0.1 * exact.std()


def test_shared_out_work_is_done_when_the_helpers_are_busy_or_gone():
    with ThreadPoolExecutor(1) as helpers:
        assert shared_out(str, range(9), helpers) == list("012345678")
        helpers.submit((free := threading.Event()).wait)
        assert shared_out(str, range(3), helpers) == list("012")
        free.set()
    assert shared_out(str, range(3), helpers) == list("012")
