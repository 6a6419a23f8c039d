"""DeepLabCut's multi-animal CSV: one row a frame, and empty cells for whoever is not in it."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from featherpose.formats.people import MOST_PEOPLE, longest_seen
from featherpose.formats.results import Results
from featherpose.formats.table import Row, as_text, person_ids, write_csv
from featherpose.poses import rounded
from featherpose.progress import say


def write(path: Path, clip: Results, people: Sequence[int] = ()) -> None:
    ids = longest_seen(clip, people)
    if len(ids) > MOST_PEOPLE:
        say(
            f"{path}: holds the {MOST_PEOPLE} tracks seen longest, of {len(ids):,}. Choose others "
            "with --person. The other CSV holds them all."
        )
    # Readers need at least one individual, even if nobody ever came.
    write_csv(path, _rows(clip, sorted(ids[:MOST_PEOPLE] or people) or [1]))


def _rows(clip: Results, ids: list[int]) -> Iterator[Row]:
    names = [as_text(name) for name in clip.skeleton.names]
    columns = list(
        product(["featherpose"], [f"id_{id}" for id in ids], names, ("x", "y", "likelihood"))
    )
    for level, title in enumerate(("scorer", "individuals", "bodyparts", "coords")):
        yield [title, *(column[level] for column in columns)]
    absent, following = [""] * 3 * len(names), 0
    for frame in clip:
        for lost in range(following, frame.index):  # readers take the row's number as the frame's
            yield [lost, *absent * len(ids)]
        following = frame.index + 1
        points, scores = rounded(frame.poses.keypoints, 2), rounded(frame.poses.keypoint_scores, 4)
        cells = {
            id: [value for point, score in zip(*person, strict=True) for value in (*point, score)]
            for id, *person in zip(person_ids(frame), points, scores, strict=True)
        }
        yield [frame.index, *(value for id in ids for value in cells.get(id, absent))]
