"""Find the people in a folder of photos with DETR-R50, for `train --unlabelled FOLDER/boxes.json`.

pip install transformers && python scripts/detect_people.py FOLDER

DETR (Carion et al., 2020; Apache-2.0) is downloaded from the model hub. It learnt from all of
COCO's training boxes, and knows nothing of poses. Many photos need a GPU.
"""

import argparse
import math
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from transformers import DetrForObjectDetection

from featherpose.files import visible_files, write_json
from featherpose.media.images import is_picture, read_image
from featherpose.progress import progress_bar
from featherpose.training.data.workers import parallel_map
from featherpose.training.tasks.task import FromPixels

AREA = 300_000  # pixels that DETR sees of each photo
STEP = 64  # of the sides that it sees, so that photos share their shapes
BATCH = 48
LEAST_SCORE = 0.3
PERSON = 1


def batches(paths):
    """Photos that DETR sees at one size, with that size."""
    alike = defaultdict(list)
    for path in paths:
        with Image.open(path) as image:
            zoom = math.sqrt(AREA / math.prod(image.size))
            alike[tuple(STEP * max(1, round(x * zoom / STEP)) for x in image.size)].append(path)
    return [(own[i : i + BATCH], x) for x, own in alike.items() for i in range(0, len(own), BATCH)]


def read(batch):
    paths, seen = batch
    images = [read_image(path) for path in paths]
    pixels = [cv2.resize(image, seen, interpolation=cv2.INTER_CUBIC) for image in images]
    names = [path.relative_to(folder).as_posix() for path in paths]
    return names, [image.shape[1::-1] for image in images], torch.from_numpy(np.stack(pixels))


@torch.no_grad()
def detect(names, sizes, images):
    # Not bfloat16, which is too coarse for boxes.
    with torch.autocast(device, torch.float16, enabled=device == "cuda"):
        found = model(images.to(device).permute(0, 3, 1, 2))
    scores = found.logits.float().softmax(-1)[..., PERSON].cpu().numpy()
    boxes = found.pred_boxes.double().cpu().numpy() * np.tile(sizes, 2)[:, None]
    boxes[..., :2] -= boxes[..., 2:] / 2
    for i, row in np.argwhere(scores >= LEAST_SCORE):
        box, score = boxes[i, row].round(1).tolist(), round(float(scores[i, row]), 3)
        yield {"image_id": names[i], "category_id": 1, "bbox": box, "score": score}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--workers", type=int, default=0, help="processes that read the photos")
arguments = parser.parse_args()
folder, device = arguments.folder, "cuda" if torch.cuda.is_available() else "cpu"
if (folder / "boxes.json").exists():
    raise SystemExit(f"{folder / 'boxes.json'} exists already")

model = FromPixels(DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"))
model.eval().to(device, memory_format=torch.channels_last)
found, work = [], batches(filter(is_picture, visible_files(folder)))
with progress_bar("detecting", len(work)) as show:
    for done, photos in enumerate(parallel_map(read, work, arguments.workers)):
        show(done, f"{len(found):,} boxes")
        found += detect(*photos)
write_json(folder / "boxes.json", sorted(found, key=lambda box: (box["image_id"], -box["score"])))
