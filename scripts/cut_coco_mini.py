"""Cut `coco-mini`, on which every table of ours is measured, from a download of COCO 2017.

python scripts/cut_coco_mini.py COCO coco-mini

COCO holds annotations/, and val2017/ or train2017/ or both. The ids are in scripts/coco-mini/.
"""

import argparse
import shutil
from pathlib import Path

from featherpose.files import read_json, require_empty, write_json

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("coco", type=Path)
parser.add_argument("out", type=Path)
arguments = parser.parse_args()

require_empty(arguments.out)
for split in ("val2017", "train2017"):
    if not (arguments.coco / split).is_dir():
        print(f"{split}: not in {arguments.coco}, so it is left out")
        continue
    ids = set(map(int, (Path(__file__).parent / f"coco-mini/{split}.txt").read_text().split()))
    name = f"annotations/person_keypoints_{split}.json"
    labels = read_json(arguments.coco / name)
    labels["images"] = [image for image in labels["images"] if image["id"] in ids]
    labels["annotations"] = [each for each in labels["annotations"] if each["image_id"] in ids]
    if len(labels["images"]) < len(ids):
        raise SystemExit(f"{arguments.coco / name}: lacks some of the {len(ids):,} pictures")
    (arguments.out / split).mkdir(parents=True)
    for image in labels["images"]:
        shutil.copy(arguments.coco / split / image["file_name"], arguments.out / split)
    write_json(arguments.out / name, labels)
    print(f"{split}: {len(ids):,} pictures")
