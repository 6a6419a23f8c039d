"""A folded ONNX graph in a form that is easy to rewrite."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from featherpose.geometry import Array


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return self.outputs[0]

    @property
    def depthwise(self) -> bool:
        return self.op == "Conv" and self.attributes.get("group", 1) > 1

    @property
    def pools(self) -> bool:
        """Whether it gives the mean of each map."""
        return self.op == "ReduceMean" and self.attributes.get("axes") == [2, 3]


class Graph:
    """Nodes in running order. Each convolution has a kernel and a bias that it shares with none."""

    def __init__(self, path: Path) -> None:
        self._model = onnx.load(path)
        graph = self._model.graph
        self.constants: dict[str, Array] = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
        }
        self.outputs = [output.name for output in graph.output]
        self.nodes = [
            Node(
                node.op_type,
                list(node.input),
                list(node.output),
                {a.name: helper.get_attribute_value(a) for a in node.attribute},
            )
            for node in graph.node
        ]
        for node in self.convolutions():
            kernel, *bias = (self.constants[name] for name in node.inputs[1:])
            node.inputs[1:] = f"{node.output}:kernel", f"{node.output}:bias"
            self.set_weights(node, kernel, bias[0] if bias else np.zeros(len(kernel)))

    def convolutions(self) -> list[Node]:
        """Those of two dimensions."""
        return [n for n in self.nodes if n.op == "Conv" and self.constants[n.inputs[1]].ndim == 4]

    def weights(self, node: Node) -> tuple[Array, Array]:
        return self.constants[node.inputs[1]], self.constants[node.inputs[2]]

    def set_weights(self, node: Node, kernel: Array, bias: Array) -> None:
        for name, values in zip(node.inputs[1:], (kernel, bias), strict=True):
            self.constants[name] = values.astype(np.float32)

    def constant(self, values: Any, dtype: Any) -> str:
        name = f"constant:{len(self.constants)}"
        self.constants[name] = np.asarray(values, dtype)
        return name

    def readers(self) -> dict[str, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                found[name].append(node)
        return found

    def writers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    def needed_for(self, names: list[str], given: Collection[str] = ()) -> list[Node]:
        wanted, nodes = set(names), []
        for node in reversed(self.nodes):
            if any(name in wanted and name not in given for name in node.outputs):
                wanted |= set(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def serialised(
        self, outputs: list[str] | None = None, given: Mapping[str, Array] | None = None
    ) -> bytes:
        """The ONNX file of what is needed for `outputs`, or else for its own.

        It takes tensors like those `given` as inputs, and does not compute them.
        """
        outputs, old, inputs = outputs or self.outputs, self._model.graph, given or {}
        nodes, known = self.needed_for(outputs, inputs), {x.name: x for x in old.output}
        described = {x.name: x for x in old.input} | {
            name: helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in inputs.items()
        }
        used = dict.fromkeys(name for n in nodes for name in n.inputs if name in self.constants)
        graph = helper.make_graph(
            [helper.make_node(n.op, n.inputs, n.outputs, **n.attributes) for n in nodes],
            old.name,
            list(described.values()),
            [known.get(name) or helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(self.constants[name], name) for name in used],
        )
        standard = [each for each in self._model.opset_import if not each.domain]
        model = helper.make_model(graph, opset_imports=standard, ir_version=self._model.ir_version)
        return model.SerializeToString()
