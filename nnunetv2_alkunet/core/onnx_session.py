"""Starting ONNX Runtime, whose official builds report their use to Microsoft unless they are told not to.

Other libraries load it too, as MONAI 1.5 does. So the package tells it when it is itself imported.
"""

import os
import sys
from typing import Any

_FATAL_ONLY = 4  # errors are raised anyway


def open_session(graph: bytes, threads: int, *, keeps_memory: bool = True) -> Any:
    """An `InferenceSession` on the CPU. Its threads give way after each run, since other sessions want the cores."""
    import onnxruntime

    switch_off_telemetry()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, threads
    options.enable_cpu_mem_arena = keeps_memory
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def switch_off_telemetry() -> None:
    """Call it again after loading ONNX Runtime: on Windows, only the loaded library can be told."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as it loads
    if loaded := sys.modules.get("onnxruntime"):
        loaded.disable_telemetry_events()
