"""From a torch network to its ONNX file, and back.

The file serves both prediction and fine-tuning: its initialisers are named as in the state dict,
kernels are stored in 16 or 8 bits, and batch norm is left for the runtime to fold as it loads.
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
from featherpose.files import write_bytes

_PREFIX = "pixels.network."
_LARGE = 50_000  # values in a kernel, from which it may be stored in 8 bits
_FREE_AXES = {
    "images": {1: "height", 2: "width"},
    "heatmaps": {2: "rows", 3: "columns"},
    "pose_scores": {},
}


def write_onnx(deployed: nn.Module, path: Path, bits: int = 16) -> None:
    """`deployed` gives its outputs by name. The batch, height and width stay free."""
    deployed = copy.deepcopy(deployed).cpu().eval()
    example = torch.zeros(2, 128, 192, 3, dtype=torch.uint8)
    with torch.no_grad():
        names = list(deployed(example))
    axes = {n: {0: "batch"} | _FREE_AXES.get(n, {1: "candidates"}) for n in ("images", *names)}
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
    _shrink_kernels(model.graph, bits)
    write_bytes(path, model.SerializeToString())


def _shrink_kernels(graph: onnx.GraphProto, bits: int) -> None:
    """Store kernels as halves, or as bytes with a scale for each filter. Loading widens them."""
    widened, nodes = {}, []
    for tensor in list(graph.initializer):
        name, values = tensor.name, numpy_helper.to_array(tensor)
        if values.ndim not in (2, 4) or values.dtype != np.float32 or np.abs(values).max() > 6e4:
            continue
        widened[name] = cast = f"{name}:float"
        scaling = []
        if bits == 8 and values.size >= _LARGE:
            scale = np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True) / 127 + 1e-20
            values, cast = (values / scale).round().astype(np.int8), f"{name}:steps"
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}:scale"))
            scaling = [helper.make_node("Mul", [cast, f"{name}:scale"], [widened[name]])]
        tensor.CopyFrom(numpy_helper.from_array(values if scaling else values.astype("f2"), name))
        nodes += [helper.make_node("Cast", [name], [cast], to=onnx.TensorProto.FLOAT), *scaling]
    for node in graph.node:
        node.input[:] = [widened.get(name, name) for name in node.input]
    for node in reversed(nodes):
        graph.node.insert(0, node)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The state dict that a file of `write_onnx` holds."""
    try:
        graph = onnx.load(path, load_external_data=False).graph
    except Exception as error:  # protobuf's own, or the system's
        raise FeatherposeError(f"{path}: the network is damaged or missing") from error
    found = {x.name: numpy_helper.to_array(x) for x in graph.initializer if not x.external_data}
    for name in [name for name in found if f"{name}:scale" in found]:
        found[name] = found[name] * found.pop(f"{name}:scale")
    for node in graph.node:  # the exporter stores equal tensors once
        if node.op_type == "Identity" and (source := node.input[0].removesuffix(":float")) in found:
            found[node.output[0]] = found[source]
    return {
        name.removeprefix(_PREFIX): torch.from_numpy(values.astype(np.float32))
        for name, values in found.items()
        if name.startswith(_PREFIX)
    }
