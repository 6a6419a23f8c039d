"""Opening a network's file on a backend, as a function from one array to several."""

import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple
from weakref import WeakSet

import cv2
import numpy as np

from featherpose.errors import FeatherposeError, require_extra, unknown
from featherpose.geometry import Array
from featherpose.inference.manifest import NetworkManifest
from featherpose.threads import helpers_idle, shared_out

Session = Callable[[Array], list[Array]]
"""Safe to call from several threads. Ours take (B, H, W, 3) RGB bytes."""

FLOAT_BACKEND = "onnxruntime-float"
_ON_CPU = ("onnxruntime", FLOAT_BACKEND)
BACKENDS = (*_ON_CPU, "cuda", "openvino")
_MOST_THREADS = 8  # networks this small gain nothing from more
_LONE_CROPS = 5  # after which it is worth opening a network again, for all threads

# A fork leaves a session's threads behind, and closing it there would wait for them for ever.
_sessions, _inherited = WeakSet[Any](), list[Any]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.extend(_sessions))


def available_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    return cv2.getNumberOfCPUs()


def default_threads() -> int:
    return min(available_cores(), _MOST_THREADS)


class Runtime(NamedTuple):
    """Where networks run. The threads work on one call, or with `streams` on a call each."""

    backend: str = "onnxruntime"
    threads: int = 1
    streams: bool = False
    rough: bool = False  # OpenVINO may compute in bfloat16, which moves points a little
    spinning: bool = True  # of idle threads: 3% faster, but only if nothing else needs their cores

    def file(self, network: NetworkManifest) -> str:
        return (self.backend == "onnxruntime" and network.int8_file) or network.file

    def crop_threads(self, network: NetworkManifest) -> int:
        """How many threads should each take people of their own to a top-down network."""
        return self.threads if self._one_by_one(network) and not self.streams else 1

    def _one_by_one(self, network: NetworkManifest) -> bool:
        """An INT8 layer gains little from more threads, and nothing from a batch."""
        int8 = network.precision == "int8" or self.file(network) == network.int8_file
        return int8 and self.backend in _ON_CPU

    def open_networks(
        self, folder: Path, networks: Mapping[str, NetworkManifest]
    ) -> dict[str, Session]:
        """By kind. ONNX Runtime can open them side by side."""

        def open_one(kind: str) -> Session:
            path = folder / self.file(networks[kind])
            one_by_one = kind == "top-down" and self._one_by_one(networks[kind])
            return self._open_for_single_crops(path) if one_by_one else self.open(path)

        with ThreadPoolExecutor(1) as pool:
            helper = pool if self.threads > 1 and self.backend in _ON_CPU else None
            return dict(zip(networks, shared_out(open_one, list(networks), helper), strict=True))

    def _open_for_single_crops(self, path: Path) -> Session:
        """Each crop runs on one thread, or on all if no other crop needs them."""
        session = self._replace(streams=True).open(path, few_shapes=True)
        path, modified, lone_crops = path.absolute(), path.stat().st_mtime_ns, count(1)

        @cache
        def on_all_threads() -> Session:
            with suppress(OSError):  # the file may be gone by now, or hold another network
                if path.stat().st_mtime_ns == modified:
                    return self.open(path, few_shapes=True)
            return session

        def run(crops: Array) -> list[Array]:
            if len(crops) > 1:
                return [np.concatenate(x) for x in zip(*map(run, crops[:, None]), strict=True)]
            alone = helpers_idle.get() and next(lone_crops) > _LONE_CROPS
            return (on_all_threads() if alone else session)(crops)

        return run

    def open(self, path: Path, few_shapes: bool = False) -> Session:
        if self.backend not in BACKENDS:
            raise unknown("backend", self.backend, BACKENDS)
        if not path.is_file():
            raise FeatherposeError(
                f"{path}: the model's manifest names this file, but it is missing"
            )
        if self.backend == "openvino":
            return _openvino(path, self)
        threads = 1 if self.streams else self.threads
        session = onnxruntime_session(
            path, self.backend == "cuda", threads, few_shapes=few_shapes, spinning=self.spinning
        )
        names = [given.name for given in session.get_inputs()]
        return lambda images: session.run(None, dict.fromkeys(names, images))


def _damaged(path: Path) -> FeatherposeError:
    return FeatherposeError(
        f"{path}: the network is damaged, lacks a file of its weights, or needs operators that "
        "this runtime does not have"
    )


def onnxruntime_session(
    path: Path,
    cuda: bool,
    threads: int,
    optimised: bool = True,
    few_shapes: bool = False,
    spinning: bool = True,
) -> Any:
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
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # A memory plan for each shape of picture and size of batch would make memory grow.
    options.enable_mem_pattern = few_shapes
    # Otherwise one network's idle threads spin on the cores that the other network needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spinning)))
    try:
        session = onnxruntime.InferenceSession(str(path), options, [provider], enable_fallback=0)
    except Exception as error:  # its errors share no base class
        raise (no_cuda if cuda and "CUDA" in str(error) else _damaged(path)) from error
    if provider not in session.get_providers():
        raise no_cuda
    _sessions.add(session)
    return session


def fold(source: Path, target: Path) -> None:
    """Plain float32 ONNX with batch norm folded, in standard operators only."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(str(source), options, ["CPUExecutionProvider"])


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


def _openvino(path: Path, runtime: Runtime) -> Session:
    streams = runtime.threads if runtime.streams else 1
    settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": runtime.threads, "NUM_STREAMS": streams}
    settings["ENABLE_CPU_PINNING"] = False  # or every worker process takes the same first cores
    if not runtime.rough:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    try:
        compiled = openvino_core().compile_model(str(path), "CPU", settings)
    except RuntimeError as error:
        raise _damaged(path) from error
    idle: SimpleQueue[Any] = SimpleQueue()
    for _ in range(streams):
        idle.put(compiled.create_infer_request())

    def run(images: Array) -> list[Array]:
        request = idle.get()
        try:
            return list(request.infer([images]).to_tuple())
        finally:
            idle.put(request)

    return run
