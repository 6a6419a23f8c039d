"""Training every kind of network in one loop. Needs the `train` extra."""

import os

from featherpose.errors import require_extra

# Read when torch is first imported. By default its threads spin for milliseconds as they wait for
# each other, and one core that is busy with something else makes training thirty times slower.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

require_extra("train", "torch", "timm", "onnx", "safetensors", "tensorboard", "matplotlib")
