"""Make a bundled model from training runs, and manifest its accuracy.

python scripts/bundle.py default RUN_ONE_STAGE RUN_TOP_DOWN --min-score 0.25 --data COCO

Each kind of network comes from the first run that has it. Files are named by network, so models
that share one store it once.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

from featherpose.training.start import FRESH

import featherpose
from featherpose.inference.manifest import BUNDLED, Manifest, bundled_manifest, locate
from featherpose.networks.catalogue import configure

TERMS = (
    "Apache-2.0, as far as our own rights go. Trained on COCO train2017 (annotations CC BY 4.0; "
    "the pictures keep their Flickr licences, many of them non-commercial) and on LSP (Flickr "
    "pictures, no licence stated)."
)
BORROWED = " The backbone of {} started from timm's ImageNet-1k weights (Apache-2.0)."

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name")
parser.add_argument("runs", nargs="+", type=Path)
parser.add_argument("--min-score", type=float, required=True, help="chosen on held-out pictures")
parser.add_argument("--data", type=Path, required=True, help="to report the accuracy on")
parser.add_argument("--threads", type=int)
arguments = parser.parse_args()

networks = {}
for run in arguments.runs:
    source = Manifest.read(locate(run))
    for kind in source.networks.keys() - networks.keys():
        network = source.networks[kind]
        training = network.training
        if training["start"] not in FRESH:
            training = training | {"start": "an earlier round"}
        networks[kind] = replace(network, file=f"{network.network}.onnx", training=training)
        shutil.copyfile(run / network.file, BUNDLED / networks[kind].file)

path = bundled_manifest(arguments.name)
borrowers = [n.network for n in networks.values() if configure(n.network, **n.switches).backbone]
terms = TERMS + "".join(map(BORROWED.format, borrowers))
manifest = Manifest(source.skeleton, networks, arguments.min_score, terms=terms)
manifest.write(path)
accuracy = featherpose.evaluate(arguments.data, arguments.name, threads=arguments.threads)
replace(manifest, accuracy=accuracy).write(path)
print(f"{arguments.name}: AP {accuracy['AP']:.4f}")
