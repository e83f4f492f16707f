"""Switches that stop libraries from reporting home. Each is read once, as its library loads."""

import os

SWITCHES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
    # transformers would otherwise ask the hub to convert a repository's weights.
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}


def turn_off() -> None:
    os.environ.update(SWITCHES)
