"""A live camera. It gives the newest frame, and drops those that the caller had no time for."""

import re
import threading
import time
from collections.abc import Iterator

import cv2

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array
from featherpose.media.deep_colour import quiet_opencv


def camera_number(source: object) -> int | None:
    found = re.fullmatch(r"camera:(\d{1,3})", str(source))
    return int(found[1]) if found else None


def read_camera(number: int) -> Iterator[tuple[int, float, Array]]:
    """Frames by their index among all that the camera took, and their time of arrival."""
    with quiet_opencv():
        capture = cv2.VideoCapture(number)
    if not capture.isOpened():
        raise FeatherposeError(
            f"camera:{number}: cannot be opened. Check that it is plugged in, is not in use, and "
            "that this program may use it, or try another number."
        )
    changed = threading.Condition()
    newest: list[tuple[int, float, Array]] = []
    running = True

    def take() -> None:
        nonlocal running
        index, start = 0, 0.0
        try:
            while running and (frame := capture.read())[0]:
                now = time.perf_counter()
                start = start or now
                with changed:
                    newest[:] = [(index, now - start, frame[1])]
                    changed.notify()
                index += 1
        finally:
            capture.release()
            with changed:
                running = False
                changed.notify()

    thread = threading.Thread(target=take, daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: newest or not running)
                if not newest:
                    raise FeatherposeError(f"camera:{number}: stopped giving frames")
                index, seconds, bgr = newest.pop()
            yield index, seconds, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
    finally:
        running = False
        thread.join(2)
