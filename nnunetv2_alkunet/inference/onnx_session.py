"""Starting ONNX Runtime."""

from typing import Any

from nnunetv2_alkunet.telemetry import switch_off_telemetry

_FATAL_ONLY = 4  # errors are raised anyway


def open_session(graph: bytes, threads: int) -> Any:
    """An `InferenceSession` on the CPU. Its threads give way after each run, since other sessions want the cores."""
    import onnxruntime

    switch_off_telemetry()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
