"""Transient power-integrity sign-off for whole LLM inference requests."""

from importlib import import_module
from typing import Any

from pdn.version import __version__

# Each name is imported on first use, so that no job pays for the libraries of another.
_HOMES = {
    "Board": "hardware.spec",
    "InputError": "errors",
    "Load": "load.program",
    "Waveform": "inference.waveform",
    "calibrate": "inference.calibration",
    "Workload": "inference.spec",
    "workload": "inference.spec",
    "spice": "analysis.netlist.run",
}

__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pdn' has no attribute {name!r}")
    return getattr(import_module(f"pdn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
