"""Edge package: monitors cameras with a fitted model and publishes events."""

import os

# onnxruntime sends telemetry unless this is set before it loads. This module runs before any submodule.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
