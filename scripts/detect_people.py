"""Find the people in a folder of photos with DETR-R50, for `train --unlabelled FOLDER/boxes.json`.

pip install transformers openvino && python scripts/detect_people.py FOLDER

DETR (Carion et al., 2020; Apache-2.0) is downloaded from the model hub. It learnt from all of
COCO's training boxes, and knows nothing of poses.
"""

import argparse
import math
from pathlib import Path

import cv2
import numpy as np
import torch
from transformers import DetrForObjectDetection

from featherpose.errors import FeatherposeError
from featherpose.files import visible_files, write_json
from featherpose.inference.runtime import openvino_core
from featherpose.media.images import is_picture, read_image
from featherpose.progress import progress_bar, say

AREA = 170_000  # pixels that DETR sees of each photo
LEAST_SCORE = 0.2
PERSON = 1


class Detr(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
        self.mean = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
        self.std = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)

    def forward(self, images):
        found = self.model((images.permute(0, 3, 1, 2) / 255 - self.mean) / self.std)
        return found.logits.softmax(-1)[0, :, PERSON], found.pred_boxes[0]


def keep(request, photo):
    name, size = photo
    scores, boxes = (output.data for output in request.output_tensors)
    for score, (x, y, width, height) in zip(scores.tolist(), boxes * np.tile(size, 2), strict=True):
        if score >= LEAST_SCORE:
            box = np.round([x - width / 2, y - height / 2, width, height], 1).tolist()
            found.append(
                {"image_id": name, "category_id": 1, "bbox": box, "score": round(score, 3)}
            )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
if (folder / "boxes.json").exists():
    raise SystemExit(f"{folder / 'boxes.json'} exists already")

core = openvino_core()  # first, since it switches the telemetry off
import openvino  # noqa: E402

with torch.no_grad():
    graph = openvino.convert_model(Detr(), example_input=torch.zeros(1, 352, 480, 3).byte())
queue = openvino.AsyncInferQueue(
    core.compile_model(graph, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
)
queue.set_callback(keep)
found, paths = [], list(filter(is_picture, visible_files(folder)))
with progress_bar("detecting", len(paths)) as show:
    for done, path in enumerate(paths):
        show(done, f"{done:,} photos")
        try:
            image = read_image(path)
        except FeatherposeError as error:
            say(str(error))
            continue
        size = image.shape[1::-1]
        seen = [32 * max(1, round(side * math.sqrt(AREA / math.prod(size)) / 32)) for side in size]
        queue.start_async(
            cv2.resize(image, seen)[None], (path.relative_to(folder).as_posix(), size)
        )
queue.wait_all()
write_json(folder / "boxes.json", sorted(found, key=lambda box: (box["image_id"], -box["score"])))
