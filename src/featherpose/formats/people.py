"""Choosing the people of a clip, for formats that keep room for each one in every frame."""

from collections import Counter
from collections.abc import Sequence

from featherpose.formats.results import Results
from featherpose.formats.table import person_ids
from featherpose.progress import say

MOST_PEOPLE = 50
"""Such a file grows with frames times people, so with the square of a busy clip's length."""


def longest_seen(clip: Results, wanted: Sequence[int] = ()) -> list[int]:
    """Track ids, those in the most frames first: all of them, or those of `wanted`."""
    frames = Counter(id for frame in clip for id in person_ids(frame))
    if absent := sorted(set(wanted) - frames.keys()):
        some = ", ".join(str(id) for id, _ in frames.most_common(20)) or "none"
        say(f"{clip.source}: has no id {', '.join(map(str, absent))}. Those seen longest: {some}.")
    return [id for id, _ in frames.most_common() if id in wanted or not wanted]
