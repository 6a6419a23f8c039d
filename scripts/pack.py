"""Pack what training needs for a machine that has no network and takes only small uploads.

python scripts/pack.py pack/first COCO_JSON LSP_JSON --hub facebook/dinov2-base
python scripts/pack.py pack/photos PHOTOS

A label file goes in with the pictures that it names, and a folder goes in whole, with its
boxes.json last. The hub's weights go in 8 bits. Each part gets a folder of its own. To unpack:

cat pack/first-*/part | tar xz && python scripts/pack.py --restore hub
export HF_HUB_CACHE=$PWD/hub HF_HUB_OFFLINE=1
"""

import argparse
import io
import os
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save, save_file

from featherpose.datasets.opening import open_dataset
from featherpose.files import require_empty, visible_files

SNAPSHOT = "0" * 40


def files_of(source):
    if source.is_dir():
        return sorted(visible_files(source), key=lambda file: file.suffix == ".json")
    with open_dataset(source) as splits:
        return [source, *(picture.path for picture in splits.named("train").pictures)]


def in_eight_bits(repository):
    weights = load_file(hf_hub_download(repository, "model.safetensors"))
    for name, values in list(weights.items()):
        if values.ndim > 1 and values.size > 100_000:
            rows = values.reshape(values.shape[-2] if values.ndim == 3 else len(values), -1)
            weights[f"{name}:scale"] = scale = np.abs(rows).max(1, keepdims=True) / 127 + 1e-20
            weights[name] = (rows / scale).round().astype(np.int8).reshape(values.shape)
    return save(weights)


def restore(hub):
    for packed in hub.glob("*.safetensors"):
        weights = load_file(packed)
        for name in [name for name in weights if f"{name}:scale" in weights]:
            scale, values = weights.pop(f"{name}:scale"), weights[name]
            weights[name] = (values.reshape(len(scale), -1) * scale).reshape(values.shape)
        for folder in ("refs", f"snapshots/{SNAPSHOT}"):
            (hub / packed.stem / folder).mkdir(parents=True, exist_ok=True)
        (hub / packed.stem / "refs/main").write_text(SNAPSHOT)
        save_file(weights, hub / packed.stem / f"snapshots/{SNAPSHOT}/model.safetensors")


def pack(out, sources, repositories, part_bytes):
    require_empty(Path(f"{out}-00"))
    with tempfile.TemporaryFile() as whole:
        with tarfile.open(fileobj=whole, mode="w:gz", compresslevel=4, dereference=True) as archive:
            for source in sources:
                paths = [Path(os.path.abspath(file)) for file in files_of(source)]
                above = Path(os.path.commonpath(paths)).parent
                for path in paths:
                    archive.add(path, path.relative_to(above))
            for repository in repositories:
                content = in_eight_bits(repository)
                member = tarfile.TarInfo(f"hub/models--{repository.replace('/', '--')}.safetensors")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        whole.seek(0)
        for i, part in enumerate(iter(lambda: whole.read(part_bytes), b"")):
            Path(f"{out}-{i:02}").mkdir(parents=True)
            Path(f"{out}-{i:02}/part").write_bytes(part)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("sources", nargs="*", type=Path)
parser.add_argument("--hub", action="append", default=[], metavar="REPOSITORY")
parser.add_argument("--restore", action="store_true", help="make a hub cache of an unpacked folder")
parser.add_argument("--part-megabytes", type=int, default=61)
arguments = parser.parse_args()
if arguments.restore:
    restore(arguments.out)
else:
    pack(arguments.out, arguments.sources, arguments.hub, arguments.part_megabytes * 10**6)
