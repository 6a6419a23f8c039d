"""From a float graph to one whose maps stay in 8 bits from its stem to the output layers.

It is standard ONNX, in the QuantizeLinear and DequantizeLinear form. A stock quantiser leaves
hard-swish and squeeze-and-excitation in float, and converting for them takes the gain back.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnxruntime.quantization import quantize_dynamic

from featherpose.deploy import rewriting
from featherpose.deploy.graph import Graph, Node
from featherpose.geometry import Array
from featherpose.inference.runtime import default_threads

_DENSE_STEPS = 64  # larger weights overflow on x86 CPUs without VNNI
_DEPTHWISE_STEPS = 127
_UNCLIPPED = 0.9  # the share of calibration inputs whose values all fit
_MOST, _FEW = 200, 32  # calibration inputs for the ranges, and for correcting the biases
_STEM_WIDTH = 16
_LARGE_MATRIX = 100_000
_COMPUTED = ("Add", "Mul", "Concat", "Sigmoid", "HardSigmoid", "Relu")


class _Ranges(NamedTuple):
    """Each is (inputs, channels)."""

    low: Array
    high: Array
    mean: Array


class _Steps(NamedTuple):
    """A tensor of bytes, and what they stand for."""

    name: str
    scale: float
    zero: int


def quantise(path: Path, inputs: Sequence[Array], outputs: int | None) -> None:
    """Rewrite a folded file, calibrated on these batches. Only its first `outputs` are kept."""
    graph = Graph(path)
    hidden = _hidden(graph)
    graph.outputs = graph.outputs[:outputs]
    graph.nodes = graph.needed_for(graph.outputs)
    rewriting.pad_channels(graph)
    images = [image for batch in inputs for image in batch]
    images = images[:: -(-len(images) // _MOST)]
    ranges = _calibrate(graph, images)
    reach = {name: np.maximum(-r.low, r.high).max(0) for name, r in ranges.items()}
    for name, gain in rewriting.equalise(graph, reach).items():
        ranges[name] = _Ranges(*(values * gain for values in ranges[name]))
    _Quantiser(graph, ranges, images).rewrite(hidden)
    path.write_bytes(graph.serialised())
    matrices = [graph.constants.get(n.inputs[1]) for n in graph.nodes if n.op == "MatMul"]
    if any(matrix is not None and matrix.size > _LARGE_MATRIX for matrix in matrices):
        _quantise_transformer(path)


def _quantise_transformer(path: Path) -> None:
    """Its tokens have no steady range, so each product finds one as it runs."""
    logging.disable(logging.WARNING)  # it advises the folding that has just been done
    try:
        quantize_dynamic(path, path, ["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)


def _hidden(graph: Graph) -> set[Node]:
    """The nodes between the stem and the output layers.

    A stem's few channels hold all of the picture, so rounding them costs more than all the rest.
    """
    layers = graph.convolutions()
    wide = [n for n in layers[1:] if len(graph.weights(n)[1]) > _STEM_WIDTH and not n.depthwise]
    stem = graph.needed_for((wide or layers)[0].inputs[:1])
    return set(graph.needed_for([node.inputs[0] for node in layers])) - set(stem)


def _run(graph: Graph, names: list[str], feeds: list[dict[str, Array]]) -> Iterator[list[Array]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_mem_pattern = False
    options.intra_op_num_threads = default_threads()
    session = onnxruntime.InferenceSession(graph.serialised(names, feeds[0]), options)
    return (session.run(None, feed) for feed in feeds)


def _calibrate(graph: Graph, images: Sequence[Array]) -> dict[str, _Ranges]:
    nodes = graph.needed_for([node.output for node in graph.convolutions()])
    names = [node.output for node in nodes]
    seen: dict[str, list[Array]] = {}
    for tensors in _run(graph, names, [{"images": image[None]} for image in images]):
        for name, x in zip(names, tensors, strict=True):
            if x.ndim == 4 and x.dtype == np.float32:
                maps = x.reshape(x.shape[1], -1)
                seen.setdefault(name, []).append(np.stack([maps.min(1), maps.max(1), maps.mean(1)]))
    return {
        name: _Ranges(*np.stack(rows, 1))
        for name, rows in seen.items()
        if len({row.shape for row in rows}) == 1
    }


class _Quantiser:
    def __init__(self, graph: Graph, ranges: dict[str, _Ranges], images: Sequence[Array]) -> None:
        self._graph, self._ranges, self._readers = graph, ranges, graph.readers()
        self._bytes: dict[str, _Steps] = {}
        self._few = slice(None, None, -(-len(images) // _FEW))
        self._feeds = [{"images": image[None]} for image in images[self._few]]
        self._pending = set(graph.nodes)

    def rewrite(self, hidden: set[Node]) -> None:
        layers, nodes = set(self._graph.convolutions()), self._graph.nodes
        self.nodes = self._graph.nodes = []
        for node in nodes:
            self._pending.remove(node)
            if node.output in self._bytes:  # a ReLU, which its layer's range has absorbed
                continue
            whole = node in hidden and all(name in self._bytes for name in node.inputs)
            first = self._bytes.get(node.inputs[0])
            if node in layers and node in hidden:
                self._convolve(node)
            elif scaled := self._times_constant(node):
                self._bytes[node.output] = scaled
            elif first and node.op == "HardSigmoid":
                self._hard_sigmoid(node, first)
            elif first and node.op == "Resize" and node.attributes["mode"] == b"nearest":
                self._upsample(node, first)
            elif first and node.op == "MaxPool":
                inputs = [self._floats(first), *node.inputs[1:]]
                self._store(node.output, self._add(node.op, inputs, **node.attributes), *first[1:])
            elif whole and node.pools and node.attributes.get("keepdims", 1):
                self._compute(node, "GlobalAveragePool", [self._read(node.inputs[0])], {})
            elif whole and node.op in _COMPUTED:
                self._compute(node, node.op, list(map(self._read, node.inputs)), node.attributes)
            else:
                inputs = list(map(self._read, node.inputs))
                self.nodes.append(Node(node.op, inputs, node.outputs, node.attributes))

    def _add(self, op: str, inputs: list[str], **attributes: object) -> str:
        self.nodes.append(Node(op, inputs, [f"{op}:{len(self.nodes)}"], attributes))
        return self.nodes[-1].output

    def _parameters(self, scale: float, zero: int) -> list[str]:
        return [self._graph.constant(scale, np.float32), self._graph.constant(zero, np.uint8)]

    def _floats(self, steps: _Steps) -> str:
        return self._add("DequantizeLinear", [steps.name, *self._parameters(*steps[1:])])

    def _read(self, name: str) -> str:
        return self._floats(self._bytes[name]) if name in self._bytes else name

    def _store(self, name: str, floats: str, scale: float, zero: int) -> _Steps:
        stored = self._add("QuantizeLinear", [floats, *self._parameters(scale, zero)])
        self._bytes[name] = _Steps(stored, scale, zero)
        return self._bytes[name]

    def _scale_for(self, name: str) -> tuple[float, int]:
        ranges, readers = self._ranges[name], self._readers[name]
        low = min(0.0, np.quantile(ranges.low.min(1), 1 - _UNCLIPPED))
        high = max(1e-6, np.quantile(ranges.high.max(1), _UNCLIPPED))
        gates = {node.output for node in readers if node.op == "HardSigmoid"}
        if gates and all(node.output in gates or gates & set(node.inputs) for node in readers):
            # Hard-swish is flat below -3, and a hard sigmoid alone is flat above 3 too.
            low, high = max(low, -3.0), min(high, 3.0) if len(readers) == 1 else high
            if low == -3:
                zero = max(1, int(255 * 3 / (high + 3)))
                return 3 / zero, zero
        scale = float(high - low) / 255
        return scale, round(-low / scale)

    def _compute(self, node: Node, op: str, inputs: list[str], attributes: dict[str, Any]) -> None:
        name = node.output
        if [reader.op for reader in self._readers[name]] == ["Relu"]:
            name = self._readers[name][0].output
        self._store(name, self._add(op, inputs, **attributes), *self._scale_for(name))

    def _times_constant(self, node: Node) -> _Steps | None:
        """The same bytes at another scale."""
        for name, other in (node.inputs, node.inputs[::-1]) if node.op == "Mul" else ():
            factor = self._graph.constants.get(other)
            if name in self._bytes and factor is not None and factor.size == 1:
                steps = self._bytes[name]
                return steps._replace(scale=steps.scale * max(factor.item(), 1e-9))
        return None

    def _hard_sigmoid(self, node: Node, x: _Steps) -> None:
        """An addition whose result is clipped to 0 to 1 by being stored."""
        slope, offset = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
        one = _Steps(self._graph.constant(1, np.uint8), offset, 0)
        terms = [self._floats(x._replace(scale=x.scale * slope)), self._floats(one)]
        self._store(node.output, self._add("Add", terms), 1 / 255, 0)

    def _upsample(self, node: Node, x: _Steps) -> None:
        """Copies of whole pixels and rows, where Resize would copy byte by byte."""
        factor = int(self._graph.constants[node.inputs[2]][-1])
        pixels = self._add("Transpose", [x.name], perm=[0, 2, 3, 1])
        rows = self._add(
            "Concat", [self._add("Concat", [pixels] * factor, axis=3)] * factor, axis=2
        )
        factors = self._graph.constant([1, factor, factor, 1], np.int64)
        shape = self._add("Mul", [self._add("Shape", [pixels]), factors])
        maps = self._add("Transpose", [self._add("Reshape", [rows, shape])], perm=[0, 3, 1, 2])
        self._bytes[node.output] = x._replace(name=maps)

    def _channel_means(self, x: _Steps) -> Array:
        """The bytes that later nodes read are kept, so that each layer runs about once."""
        waiting = (name for name in self._bytes if self._pending.intersection(self._readers[name]))
        kept = dict.fromkeys(["images", x.name, *(self._bytes[name].name for name in waiting)])
        new = [name for name in kept if name not in self._feeds[0]]
        means, found = [], _run(self._graph, [self._floats(x), *new], self._feeds)
        for feed, (maps, *tensors) in zip(self._feeds, found, strict=True):
            means.append(maps.mean((0, 2, 3)))
            feed.update(zip(new, tensors, strict=True))
        self._feeds = [{name: feed[name] for name in kept} for feed in self._feeds]
        return np.mean(means, 0)

    def _convolve(self, node: Node) -> None:
        name, constant = node.inputs[0], self._graph.constant
        x = self._bytes.get(name) or self._store(name, name, *self._scale_for(name))
        kernel, bias = self._graph.weights(node)
        most = _DEPTHWISE_STEPS if node.depthwise else _DENSE_STEPS
        scales = np.maximum(np.abs(kernel).max((1, 2, 3)) / most, np.abs(bias) / x.scale / 2**24)
        scales = np.maximum(scales, 1e-12)
        steps = (kernel / scales[:, None, None, None]).round()
        # All the rounding so far shifts each filter's mean output, and its bias takes that back.
        rounded = self._channel_means(x)
        exact = self._ranges[name].mean[self._few].mean(0)
        for weights, means in ((kernel, exact), (-steps * scales[:, None, None, None], rounded)):
            sums = weights.sum((2, 3))
            bias = bias + (sums[:, 0] * means if node.depthwise else sums @ means)
        stored = [
            self._add(
                "DequantizeLinear",
                [constant(v, kind), constant(s, np.float32), constant(np.zeros(len(s)), kind)],
                axis=0,
            )
            for v, s, kind in (
                (steps, scales, np.int8),
                ((bias / scales / x.scale).round(), scales * x.scale, np.int32),
            )
        ]
        self._compute(node, "Conv", [self._floats(x), *stored], node.attributes)
