"""Pack training sets for a machine that takes only small uploads, with no loss of quality.

python scripts/pack.py coco/annotations/person_keypoints_train2017.json lsp/person_keypoints.json

Each COCO label file goes in with the pictures that it names, and nothing else. Unpack with:
cat pack/part-* | tar xz
"""

import argparse
import os
import tarfile
import tempfile
from pathlib import Path

from featherpose.datasets.opening import open_dataset
from featherpose.files import require_empty

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("labels", nargs="+", type=Path)
parser.add_argument("--out", type=Path, default=Path("pack"))
parser.add_argument("--part-megabytes", type=int, default=32)
arguments = parser.parse_args()

require_empty(arguments.out)
with tempfile.TemporaryFile() as whole:
    with tarfile.open(fileobj=whole, mode="w:gz", compresslevel=6, dereference=True) as archive:
        for labels in arguments.labels:
            with open_dataset(labels) as splits:
                files = [labels, *(picture.path for picture in splits.named("train").pictures)]
            paths = [Path(os.path.abspath(file)) for file in files]
            above = Path(os.path.commonpath(paths)).parent
            for path in paths:
                archive.add(path, path.relative_to(above))
            print(f"{paths[0].relative_to(above)}: {len(paths) - 1:,} pictures")
    whole.seek(0)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for i, part in enumerate(iter(lambda: whole.read(arguments.part_megabytes * 10**6), b"")):
        (arguments.out / f"part-{i:04}").write_bytes(part)
