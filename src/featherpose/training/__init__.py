"""Training both kinds of network in one loop. Needs the `train` extra."""

from featherpose.errors import require_extra

require_extra("train", "torch", "timm", "onnx", "safetensors", "tensorboard", "matplotlib")
