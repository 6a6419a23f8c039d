"""The command line of the benchmarks that score one model on one split."""

import argparse


def scoring_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data")
    parser.add_argument("--split", required=True)
    parser.add_argument("--model", default="default")
    parser.add_argument("--threads", type=int)
    return parser
