"""The only module that imports ONNX Runtime and creates its sessions."""

import os
from pathlib import Path

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from mien.errors import ModelError, UsageError
from mien.utils.typing import Device

type InferenceSession = onnxruntime.InferenceSession

MAX_MODEL_BYTES = 10**9
RUNTIME_VERSION: str = onnxruntime.__version__
RUNTIME_ERRORS = (
    ort_errors.EPFail,
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.InvalidProtobuf,
    ort_errors.NoModel,
    ort_errors.NoSuchFile,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
    RuntimeError,
    ValueError,
)

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
# By default, cuDNN would benchmark every convolution again for each new batch or image size.
_PROVIDER_OPTIONS = {"cpu": {}, "cuda": {"cudnn_conv_algo_search": "HEURISTIC"}}

# For a program that imported ONNX Runtime before Mien could set its environment variable.
onnxruntime.disable_telemetry_events()


def read_graph(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"{path}: over the limit of 1 GB for a model")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}") from error


def create_session(
    graph: bytes,
    origin: Path,
    device: Device = "cpu",
    *,
    fixed_shapes: bool = True,
    optimized_path: Path | None = None,
) -> InferenceSession:
    """Return a session that runs on the calling thread alone.

    Args:
        fixed_shapes: If False, no memory plan is kept, since there would be one for every shape.
        optimized_path: Where to save the optimized graph, with its weights in a file beside it.
    """
    _check_provider(device, onnxruntime.get_available_providers())
    options = _create_options()
    options.enable_mem_pattern = fixed_shapes
    if optimized_path is not None:
        options.optimized_model_filepath = str(optimized_path)
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights.bin"
        )
    # An ONNX graph can name other files as its weights. Below a device file, none is found.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    if device == "cuda":
        # Finds the CUDA and cuDNN libraries that pip installed.
        onnxruntime.preload_dlls()
    try:
        session = onnxruntime.InferenceSession(
            graph,
            options,
            [_PROVIDERS[device]],
            provider_options=[_PROVIDER_OPTIONS[device]],
            enable_fallback=False,
        )
    except RUNTIME_ERRORS as error:
        if device == "cpu":
            raise ModelError(f"{origin}: damaged, or not an ONNX model ({error})") from error
        create_session(graph, origin)  # Raises if the file, and not the device, is at fault.
        raise UsageError(f"ONNX Runtime cannot use the device {device!r}: {error}") from error
    # A provider whose libraries are missing falls back to the CPU without an error.
    _check_provider(device, session.get_providers())
    return session


def load_optimized_session(path: Path) -> InferenceSession:
    """Return a CPU session of a graph that `create_session` saved. Never pass a user's file."""
    options = _create_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, [_PROVIDERS["cpu"]], enable_fallback=False)


def _create_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options


def _check_provider(device: str, providers: list[str]) -> None:
    if _PROVIDERS.get(device) not in providers:
        raise UsageError(
            f"ONNX Runtime cannot use the device {device!r} here. CUDA needs onnxruntime-gpu "
            "instead of onnxruntime, with its CUDA and cuDNN libraries."
        )
