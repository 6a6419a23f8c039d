"""Movement analysis: from tracks to angles, repetitions, steps and a report."""

from featherpose.errors import require_extra

require_extra("video", "scipy")
