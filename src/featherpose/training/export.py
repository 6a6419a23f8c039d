"""From a torch network to its ONNX file, and back.

The file serves both prediction and fine-tuning: its initialisers are named as in the state dict,
kernels are stored in half precision, and batch norm is left for the runtime to fold as it loads.
"""

import copy
import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from featherpose.errors import FeatherposeError
from featherpose.files import atomic
from featherpose.geometry import Array
from featherpose.inference import one_stage
from featherpose.inference.runtime import Run
from featherpose.training.task import FromPixels

_PREFIX = "pixels.network."


class Deployed(nn.Module):
    """A network with the inputs and outputs that prediction expects."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.pixels = FromPixels(network)

    def forward(self, images: Tensor) -> list[Tensor]:
        found = self.pixels(images)
        if isinstance(found, Tensor):
            return [found]
        outputs = [
            found.boxes,
            found.logits.sigmoid(),
            found.keypoints,
            found.keypoint_logits.sigmoid(),
        ]
        return outputs if found.heatmaps is None else [*outputs, found.heatmaps]


def torch_run(network: nn.Module) -> Run:
    """Lets validation go through prediction's own pre- and post-processing."""
    device = next(network.parameters()).device
    deployed = Deployed(network).to(device).eval()

    @torch.no_grad()
    def run(images: Array) -> list[Array]:
        return [output.cpu().numpy() for output in deployed(torch.from_numpy(images).to(device))]

    return run


def write_onnx(network: nn.Module, path: Path) -> None:
    """The batch, height and width stay free."""
    deployed = Deployed(copy.deepcopy(network)).cpu().eval()
    example = torch.zeros(2, 128, 192, 3, dtype=torch.uint8)
    with torch.no_grad():
        count = len(deployed(example))
    names = ["heatmaps"] if count == 1 else list(one_stage.OUTPUTS[:count])
    axes = {name: {0: "batch", 1: "candidates"} for name in names}
    axes["images"] = {0: "batch", 1: "height", 2: "width"}
    if "heatmaps" in axes:
        axes["heatmaps"] = {0: "batch", 2: "rows", 3: "columns"}
    content = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it is many times quicker and keeps names.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            deployed,
            (example,),
            content,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            input_names=["images"],
            output_names=names,
            dynamic_axes=axes,
        )
    model = onnx.load_from_string(content.getvalue())
    _halve_kernels(model.graph)
    with atomic(path) as temporary:
        onnx.save(model, temporary)


def _halve_kernels(graph: onnx.GraphProto) -> None:
    widened = {}
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.ndim == 4 and values.dtype == np.float32 and np.abs(values).max() < 6e4:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), tensor.name))
            widened[tensor.name] = f"{tensor.name}:float"
    for node in graph.node:
        node.input[:] = [widened.get(name, name) for name in node.input]
    for name, wide in widened.items():
        graph.node.insert(0, helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.FLOAT))


def read_weights(path: Path) -> dict[str, Tensor]:
    """The state dict that a file of `write_onnx` holds."""
    try:
        graph = onnx.load(path, load_external_data=False).graph
    except Exception as error:  # protobuf's own, or the system's
        raise FeatherposeError(f"{path}: the network is damaged or missing") from error
    found = {x.name: numpy_helper.to_array(x) for x in graph.initializer if not x.external_data}
    for node in graph.node:  # the exporter stores equal tensors once
        if node.op_type == "Identity" and (source := node.input[0].removesuffix(":float")) in found:
            found[node.output[0]] = found[source]
    return {
        name.removeprefix(_PREFIX): torch.from_numpy(values.astype(np.float32))
        for name, values in found.items()
        if name.startswith(_PREFIX)
    }
