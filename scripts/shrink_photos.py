"""Copy a folder of photos as small WebP files, which is how the bundled models saw theirs.

python scripts/shrink_photos.py PHOTOS OUT
"""

import argparse
from pathlib import Path

from PIL import Image

from featherpose.errors import FeatherposeError
from featherpose.files import require_empty, visible_files
from featherpose.media.images import is_picture, read_image
from featherpose.progress import say

LONG_SIDE = 448

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", type=Path)
parser.add_argument("out", type=Path)
arguments = parser.parse_args()

require_empty(arguments.out)
for path in filter(is_picture, visible_files(arguments.photos)):
    try:
        image = Image.fromarray(read_image(path))
    except FeatherposeError as error:
        say(str(error))
        continue
    target = arguments.out / f"{path.relative_to(arguments.photos)}.webp"
    target.parent.mkdir(parents=True, exist_ok=True)
    image.thumbnail((LONG_SIDE, LONG_SIDE), Image.Resampling.LANCZOS)
    image.save(target, quality=66, method=3)
