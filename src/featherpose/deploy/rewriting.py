"""Rewriting a float graph into a form that suits 8-bit kernels, and computes nearly the same."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from featherpose.deploy.graph import Graph, Node
from featherpose.geometry import Array

_LANES = 16  # ONNX Runtime's fast depthwise kernels need a multiple of this many channels
_MOST_GAIN = 16.0
_NEARLY_LINEAR = 1.5  # up to this input, a swish bends a channel less than rounding would blur it
_CHANNELWISE = ("Relu", "HardSigmoid", "Sigmoid", "Mul", "Add")


class _Group(NamedTuple):
    """Tensors that share their channels, and the dense convolutions that write and read them."""

    tensors: set[str]
    between: list[Node]
    writers: list[Node]
    readers: list[Node]


def _group(graph: Graph, start: str) -> _Group | None:
    """None if the channels also pass through anything that is not applied to each alike."""
    readers, writers = graph.readers(), graph.writers()
    group, waiting = _Group({start}, [], [], []), [start]
    while waiting:
        name = waiting.pop()
        if name not in writers or name in graph.outputs:
            return None
        for node in (writers[name], *readers[name]):
            if node.op == "Conv" and not node.depthwise:
                (group.writers if node.output == name else group.readers).append(node)
            elif not (node.depthwise or node.pools or node.op in _CHANNELWISE):
                return None
            elif node not in group.between:
                group.between.append(node)
                more = {node.output, *node.inputs[: 1 if node.depthwise else 2]} - group.tensors
                group.tensors.update(more)
                waiting += sorted(more)
    return group


def pad_channels(graph: Graph) -> None:
    """Give depthwise layers idle channels, up to a multiple of `_LANES`."""

    def padded(values: Array, axis: int) -> Array:
        more = -values.shape[axis] % _LANES
        return np.pad(values, [(0, more * (i == axis)) for i in range(values.ndim)])

    for layer in graph.convolutions():
        if layer.attributes["group"] % _LANES == 0 or not layer.depthwise:
            continue
        if not (group := _group(graph, layer.output)):
            continue
        for node in (*group.writers, *(node for node in group.between if node.depthwise)):
            graph.set_weights(node, *(padded(values, 0) for values in graph.weights(node)))
            if node.depthwise:
                node.attributes["group"] = len(graph.weights(node)[1])
        for node in group.readers:
            kernel, bias = graph.weights(node)
            graph.set_weights(node, padded(kernel, 1), bias)


def equalise(graph: Graph, reach: Mapping[str, Array]) -> dict[str, Array]:
    """Amplify a layer's weak channels, and undo that in the next (Nagel et al., 2019).

    One scale then suits all channels of a tensor. `reach` holds each channel's largest value. It
    gives the gains of the tensors that changed.
    """
    readers, gains = graph.readers(), dict[str, Array]()
    for layer in graph.convolutions():
        after = readers[layer.output]
        swish = [node.op for node in after] in (["HardSigmoid", "Mul"], ["Sigmoid", "Mul"])
        start = after[-1].output if swish or [node.op for node in after] == ["Relu"] else None
        if not (path := _linear_path(start or layer.output, readers, graph.outputs)):
            continue
        tensors, ends = path
        if swish:
            gain = np.clip(_NEARLY_LINEAR / (reach[layer.output] + 1e-9), 1, _MOST_GAIN)
        else:
            levels = reach[tensors[0]] + 1e-9
            # A dense layer has one scale for all of a filter's inputs, so it shares the burden.
            power = 1.0 if all(node.depthwise for node in ends) else 0.5
            gain = np.minimum(levels.max() / levels, _MOST_GAIN) ** power
        kernel, bias = graph.weights(layer)
        graph.set_weights(layer, kernel * gain[:, None, None, None], bias * gain)
        for node in ends:
            kernel, bias = graph.weights(node)
            shape = (-1, 1, 1, 1) if node.depthwise else (-1, 1, 1)
            graph.set_weights(node, kernel / gain.reshape(shape), bias)
        gains |= dict.fromkeys([layer.output, *tensors], gain)
    return gains


def _linear_path(
    start: str, readers: Mapping[str, list[Node]], outputs: list[str]
) -> tuple[list[str], list[Node]] | None:
    """The tensors that scale as `start` does, and the convolutions in which they end."""
    tensors, ends = [start], []
    for name in tensors:
        for node in readers[name]:
            gated = node.op == "Mul" and any(other.pools for other in readers[name])
            if node.op == "Conv":
                ends.append(node)
            elif node.pools or gated:
                tensors.append(node.output)
            else:
                return None
    if not ends or set(tensors) & set(outputs):
        return None
    return tensors, ends
