"""Average the weights of training rounds that followed one another, as a new model.

python scripts/average.py RUN RUN --out MODEL

The last run gives the record, less its scores. Runs that did not grow from one another average to
nonsense.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from featherpose.files import require_empty
from featherpose.inference.record import FILE_NAME, Record
from featherpose.networks.catalogue import configure
from featherpose.training.export import read_weights, write_onnx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("runs", nargs="+", type=Path)
parser.add_argument("--out", type=Path, required=True)
arguments = parser.parse_args()

require_empty(arguments.out, "Choose another --out.")
record = Record.read(arguments.runs[-1] / FILE_NAME)
networks = {}
for kind, each in record.networks.items():
    rounds = [read_weights(run / each.file) for run in arguments.runs]
    mean = {name: torch.stack([one[name] for one in rounds]).mean(0) for name in rounds[-1]}
    network = configure(each.network, **each.switches).build(len(record.skeleton), False)
    network.load_state_dict(network.state_dict() | mean)
    write_onnx(network, arguments.out / each.file)
    training = {key: value for key, value in each.training.items() if key != "held_out_loss"}
    networks[kind] = replace(each, training=training | {"averaged_rounds": len(rounds)})
Record(record.skeleton, networks, record.min_score, terms=record.terms).write(
    arguments.out / FILE_NAME
)
