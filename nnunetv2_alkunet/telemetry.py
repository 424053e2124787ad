"""ONNX Runtime's official builds report their use to Microsoft unless they are told not to.

Other libraries load it too, as MONAI 1.5 does. So the package tells it when it is itself imported.
"""

import os
import sys


def switch_off_telemetry() -> None:
    """Call it again after loading ONNX Runtime: on Windows, only the loaded library can be told."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as it loads
    if loaded := sys.modules.get("onnxruntime"):
        loaded.disable_telemetry_events()
