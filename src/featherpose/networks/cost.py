"""Counting what a network costs, and what its paper says that it does."""

from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from featherpose.geometry import Size
from featherpose.networks.catalogue import Config, check_input_size


class Cost(NamedTuple):
    parameters: float  # millions
    gmacs: float  # billions of multiply-adds in convolutions and matrix products, for one input


PAPER_SIZES = {"detector": (640, 640), "one-stage": (640, 640), "top-down": (192, 256)}
PAPER_COSTS = {
    "yolopose-s6": Cost(15.1, 10.2),
    "ghostpose-s": Cost(6.4, 7.2),
    "ghostpose-m": Cost(19.6, 23.5),
    "hrnet-w32": Cost(28.5, 7.1),  # we count 7.65 billion, which is 7.1 times 2^30
    "bdenet-w32": Cost(16.7, 5.1),
}


def count(config: Config, size: Size, keypoints: int = 17) -> Cost:
    check_input_size(config, size)
    with torch.device("meta"), torch.no_grad():
        network = config.build(keypoints, False).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 3, size[1], size[0]))
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return Cost(parameters / 1e6, counter.get_total_flops() / 2e9)
