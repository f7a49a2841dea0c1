"""Execution of ONNX graphs. No other module on the device uses onnxruntime."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import onnxruntime

from stillwatch.vision.kernel import Array


def open_session(graph: Path | bytes) -> onnxruntime.InferenceSession:
    """Return a single-threaded session for `graph`, since additional threads would busy-wait.

    If `graph` is bytes, the session retains a reference to them.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    # A memory pattern would be cached for every input size.
    options.enable_mem_pattern = False
    # Log fatal errors only: all other errors are also raised as exceptions.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def load_onnx_function(content: Path | bytes) -> Callable[[Array], Array]:
    """Return a function that runs the graph `content`, which has one input and one output."""
    session = open_session(content)
    input_name = session.get_inputs()[0].name
    output_names = [session.get_outputs()[0].name]
    return lambda features: session.run(output_names, {input_name: features})[0]


def load_large_onnx_function(path: Path) -> Callable[[Array], Array]:
    """Return a function that runs the graph at `path`, and releases its working memory to the OS after each call.

    Otherwise onnxruntime's arena and glibc's heap would retain the peak allocation of the largest input.
    """
    session = open_session(path)
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    input_name = session.get_inputs()[0].name
    # `malloc_trim` is specific to glibc, and is missing on macOS.
    trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)

    def run_inference(values: Array) -> Array:
        result: Array = session.run(None, {input_name: values}, options)[0]
        trim_heap(0)
        return result

    return run_inference
