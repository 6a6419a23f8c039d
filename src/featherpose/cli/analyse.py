import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from featherpose.cli.shared import Json, ModelName, print_table
from featherpose.progress import say


def analyse(
    source: Annotated[
        Path, Argument(help="A clip, or the .jsonl that predict wrote.", show_default=False)
    ],
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("featherpose-out"),
    start: Annotated[float | None, Option(help="Begin at this second.")] = None,
    end: Annotated[float | None, Option(help="Stop at this second.")] = None,
    person: Annotated[int | None, Option(help="Only the person with this id.")] = None,
    height: Annotated[float | None, Option(help="The subject's height, in metres.")] = None,
    model: ModelName = "default",
    fps: Annotated[float | None, Option(help="The clip's true frame rate.")] = None,
    as_json: Json = False,
) -> None:
    """Measure angles, repetitions and steps, and write a report."""
    from featherpose.analysis.analyse import analyse

    summary = analyse(
        source, out, start=start, end=end, person=person, height=height, model=model, fps=fps
    )
    people = summary["people"]
    if as_json:
        print(json.dumps(summary, indent=1))
    elif people:
        print_table([["person", "seen", "found"], *map(_row, people)])
    for note in summary["notes"]:
        say(note)
    for note in people[0]["notes"] if people else ():
        say(f"Person {people[0]['id']}: {note}")
    say(f"Open {summary['files'][0]}. The tables lie beside it.")


def _row(person: dict[str, Any]) -> list[str]:
    found = [f"{person['repetitions']} repetitions"] if person["repetitions"] else []
    if gait := person["gait"]:
        found.append(f"{gait['steps']} steps, {gait['cadence']:.0f} a minute")
        if gait["speed_m_s"] is not None:
            found.append(f"{gait['speed_m_s']:.2f} m/s")
    seen = f"{person['start']:.1f} to {person['end']:.1f} s"
    return [person["id"], seen, ", ".join(found) or "no repetitions or steps"]
