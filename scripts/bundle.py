"""Make a bundled model from training runs, and record its accuracy.

python scripts/bundle.py default RUN_DETECTOR RUN_TOP_DOWN --min-score 0.25 --data COCO

Each kind of network comes from the first run that has it. Files are named by network, so models
that share one store it once. A network that has not changed keeps its INT8 copy.
"""

import argparse
import filecmp
import shutil
from dataclasses import replace
from pathlib import Path

import featherpose
from featherpose.datasets.opening import open_dataset
from featherpose.deploy import int8
from featherpose.inference.manifest import BUNDLED, Manifest, bundled_manifest, locate

TERMS = (
    "Apache-2.0, as far as our own rights go. Trained on COCO train2017 (annotations CC BY 4.0; "
    "the pictures keep their Flickr licences, many of them non-commercial) and on LSP (Flickr "
    "pictures, no licence stated). The pretrained weights that it draws on are under Apache-2.0."
)
PHOTOS = " It also learnt from model-labelled photos from the web (no licence stated)."

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name")
parser.add_argument("runs", nargs="+", type=Path)
parser.add_argument("--min-score", type=float, required=True, help="chosen on held-out pictures")
parser.add_argument("--side", type=int, help="of the search, if not the run's; chosen likewise")
parser.add_argument("--padding", type=float, help="of the crops, if not the run's; chosen likewise")
parser.add_argument("--data", type=Path, required=True, help="to report the accuracy on")
parser.add_argument("--int8", type=Path, help="training labels, to calibrate INT8 copies on")
parser.add_argument("--threads", type=int)
arguments = parser.parse_args()

networks = {}
for run in arguments.runs:
    source = Manifest.read(locate(run))
    for kind in sorted(source.networks.keys() - networks.keys()):
        network = source.networks[kind]
        if kind == "top-down":
            network = replace(network, padding=arguments.padding or network.padding)
        elif side := arguments.side:
            gmacs = round(network.gmacs * (side / network.size[0]) ** 2, 3)
            network = replace(network, size=(side, side), gmacs=gmacs)
        networks[kind] = replace(network, file=f"{network.network}.onnx", int8_file="")
        target = BUNDLED / networks[kind].file
        if not (target.exists() and filecmp.cmp(run / network.file, target, shallow=False)):
            shutil.copyfile(run / network.file, target)
            target.with_suffix(".int8.onnx").unlink(missing_ok=True)

path = bundled_manifest(arguments.name)
photos = any("model_labelled_images" in network.training for network in networks.values())
manifest = Manifest(source.skeleton, networks, arguments.min_score, terms=TERMS + PHOTOS * photos)
manifest.write(path)
if arguments.int8:
    model = featherpose.load(arguments.name, threads=arguments.threads)
    with open_dataset(arguments.int8) as splits:
        seen = int8.calibration_inputs(model, splits.for_training()[0])
    for kind, network in networks.items():
        networks[kind] = replace(network, int8_file=f"{network.network}.int8.onnx")
        if not (target := BUNDLED / networks[kind].int8_file).exists():
            int8.quantise(model, kind, seen[kind], target)
    manifest.write(path)
accuracy = featherpose.evaluate(arguments.data, arguments.name, threads=arguments.threads)
replace(manifest, accuracy=accuracy).write(path)
print(f"{arguments.name}: AP {100 * accuracy['AP']:.1f}")
