"""Fill a cache with a teacher's labels, so that the runs that share it can start at once.

python scripts/label_photos.py TEACHER CACHE --data COCO_JSON --extra LSP --unlabelled boxes.json
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import featherpose
from featherpose.training import distillation
from featherpose.training.data.load_data import load_data
from featherpose.training.data.unlabelled import list_unlabelled
from featherpose.training.engine.distributed import joined

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("teacher")
parser.add_argument("cache", type=Path)
for name in ("--data", "--extra", "--unlabelled"):
    parser.add_argument(name, required=True)
parser.add_argument("--workers", type=int, default=0)
arguments = parser.parse_args()

with joined("auto", None) as ranks, ExitStack() as stack:
    data, _ = load_data(stack, arguments.data, [arguments.extra], ranks)
    photos = list_unlabelled([arguments.unlabelled], arguments.cache)
    teacher = featherpose.load(arguments.teacher)
    distillation.label(data, photos, teacher, arguments.cache, ranks, arguments.workers)
