"""Opening a network's file on a backend, as a function from a batch of pixels to arrays."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cv2

from featherpose.errors import FeatherposeError, require_extra, unknown
from featherpose.geometry import Array

Session = Callable[[Array], list[Array]]
"""Takes (B, H, W, 3) RGB bytes. Safe to call from several threads."""

BACKENDS = ("onnxruntime", "cuda", "openvino")
_MOST_THREADS = 8  # networks this small gain nothing from more


def available_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    return cv2.getNumberOfCPUs()


def default_threads() -> int:
    return min(available_cores(), _MOST_THREADS)


def open_session(path: Path, backend: str, threads: int) -> Session:
    if backend not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    if not path.is_file():
        raise FeatherposeError(f"{path}: the model's manifest names this file, but it is missing")
    if backend == "openvino":
        return _openvino(path, threads)
    return _onnxruntime(path, backend == "cuda", threads)


def _damaged(path: Path) -> FeatherposeError:
    return FeatherposeError(f"{path}: the network is damaged, or was not made by featherpose")


def _onnxruntime(path: Path, cuda: bool, threads: int) -> Session:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller imported it before us
    no_cuda = FeatherposeError(
        "The cuda backend needs a working CUDA GPU, and onnxruntime-gpu in place of onnxruntime."
    )
    provider = "CUDAExecutionProvider" if cuda else "CPUExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise no_cuda
    if cuda:
        onnxruntime.preload_dlls()  # finds a CUDA that pip installed
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # A memory plan for each shape of picture and size of batch makes memory grow, and is no faster.
    options.enable_mem_pattern = False
    # Otherwise one network's idle threads spin on the cores that the other network needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(str(path), options, [provider], enable_fallback=0)
    except Exception as error:  # its errors share no base class
        raise (no_cuda if cuda and "CUDA" in str(error) else _damaged(path)) from error
    if provider not in session.get_providers():
        raise no_cuda
    if [(x.name, x.type) for x in session.get_inputs()] != [("images", "tensor(uint8)")]:
        raise _damaged(path)
    return lambda images: session.run(None, {"images": images})


def openvino_core() -> Any:
    require_extra("openvino", "openvino")
    return _core()


@cache
def _core() -> Any:
    """The process's one core.

    Each core swaps in a signal stack of its own. Cores that are freed out of order leave a dangling
    one, and the next Ctrl-C crashes the process.
    """
    # Without its telemetry package, which some releases start on import, it uses a stub.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


def _openvino(path: Path, threads: int) -> Session:
    # Left alone, it would drop to bfloat16 on some CPUs and move the points.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    settings["ENABLE_CPU_PINNING"] = False  # or every worker process takes the same first cores
    try:
        compiled = openvino_core().compile_model(str(path), "CPU", settings)
        compiled.input("images")
    except RuntimeError as error:
        raise _damaged(path) from error
    request, lock = compiled.create_infer_request(), threading.Lock()

    def run(images: Array) -> list[Array]:
        with lock:
            return list(request.infer([images]).to_tuple())

    return run
