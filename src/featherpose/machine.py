"""Naming the hardware that a figure was measured on."""

import platform
import re
from pathlib import Path

from featherpose.inference.runtime import available_cores


def describe_machine() -> str:
    facts = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", facts.read_text()) if facts.exists() else None
    processor = named[1] if named else platform.processor() or platform.machine()
    return f"{processor}, {available_cores()} cores, {platform.system()} {platform.machine()}"
