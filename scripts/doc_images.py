"""Draw the docs' pictures with the bundled models.

python scripts/doc_images.py VIDEOS     # the folder that holds one-by-one.mp4
"""

import shutil
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

import featherpose
from featherpose.media.sources import read_frames

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
WALK = slice(404, 442)  # a man turns from the table and walks off
HARD = (188, 824, 560, 864)
GALLERY = (100, 560, 830)

model, clip = featherpose.load(), Path(sys.argv[1]) / "one-by-one.mp4"
drawn = featherpose.draw(featherpose.SAMPLE, model(featherpose.SAMPLE))
Image.fromarray(drawn).save(IMAGES / "sample.jpg", quality=88, subsampling=0)

wanted = {*HARD, *GALLERY, *range(WALK.start, WALK.stop)}
frames = {i: image for i, _, image in islice(read_frames(clip, 10), max(wanted) + 1) if i in wanted}
walk = [frames[i] for i in range(WALK.start, WALK.stop)]

first, *rest = (
    Image.fromarray(featherpose.draw(frame.image, frame.poses)[:, 256:]).resize((384, 324))
    for frame in model.track(walk, fps=10)
)
first.save(IMAGES / "tracking.gif", save_all=True, append_images=rest, duration=100, loop=0)

tiles = [featherpose.draw(frames[i], model(frames[i]))[:, 368:] for i in HARD]
Image.fromarray(np.hstack(tiles)).resize((1200, 324)).save(IMAGES / "hard.jpg", quality=85)

photos = [np.asarray(Image.open(featherpose.SAMPLE).crop((80, 0, 560, 480)).resize((432, 432)))]
photos += [frames[i][:, 336:] for i in GALLERY]
for name in ("ghostpose-n", "bdenet-n"):
    small = featherpose.load(name)
    tiles = [featherpose.draw(photo, small(photo)) for photo in photos]
    Image.fromarray(np.hstack(tiles)).resize((1200, 300)).save(IMAGES / f"{name}.jpg", quality=85)

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch, "walk")
    folder.mkdir()
    for i, image in enumerate(walk):
        Image.fromarray(image).save(folder / f"{i}.png")
    command = [sys.executable, "-m", "featherpose", "predict", "walk", "--fps", "10", "--out", "o"]
    subprocess.run(command, cwd=scratch, check=True)
    shutil.copy(Path(scratch, "o", "walk.angles", "person-1.png"), IMAGES / "angles.png")
