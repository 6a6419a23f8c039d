import os
from contextlib import contextmanager

import pytest


@contextmanager
def file_size_limit(size):
    """As on a full disk, a write that would pass `size` bytes is cut short, and the next fails."""
    if os.name != "posix":
        pytest.skip("needs POSIX limits")
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
