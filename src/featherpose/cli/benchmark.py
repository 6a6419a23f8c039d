import json
from typing import Annotated

from typer import Option

from featherpose.cli.shared import Backend, Json, ModelName, Threads, print_table
from featherpose.deploy import benchmark as measuring

_TITLES = {
    "median_ms": "median (ms)",
    "p95_ms": "95th percentile (ms)",
    "pictures_per_second": "pictures a second",
    "peak_memory_mb": "peak memory (MB)",
}


def benchmark(
    model: ModelName = "default",
    threads: Threads = None,
    backend: Backend = None,
    repeats: Annotated[
        int, Option(min=1, metavar="N", help="Timed calls for each number of people.")
    ] = 50,
    as_json: Json = False,
) -> None:
    """Measure latency, time by stage, throughput, memory and start-up on this machine."""
    facts = measuring.benchmark(model, threads, backend, repeats)
    if as_json:
        print(json.dumps(facts, indent=1))
        return
    print("{model} on {backend}, {threads} threads, a {picture} picture; {machine}".format(**facts))
    rows = facts["rows"]
    table = [["people", *(row["people"] for row in rows)]]
    table += [
        [title, *(f"{row[key]:.1f}" if row[key] else "n/a" for row in rows)]
        for key, title in _TITLES.items()
    ]
    table += [
        [f"{stage} (ms)", *(f"{row['stages_ms'][stage]:.1f}" for row in rows)]
        for stage in rows[0]["stages_ms"]
    ]
    print_table(table)
    print(f"start-up, from a new process to the first result: {facts['start_up_seconds']:.2f} s")
