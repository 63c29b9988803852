"""Sparse neural networks that run faster than dense ones, on SIMD CPUs and on CUDA."""

import importlib
from types import ModuleType

from pysdnn import challenge
from pysdnn._version import __version__
from pysdnn.formats import from_onnx, from_torch, load, save
from pysdnn.gpu import DeviceArray
from pysdnn.inference import infer
from pysdnn.model import Layer, Network, linear, network
from pysdnn.placement import devices

__all__ = [
    "DeviceArray",
    "Layer",
    "Network",
    "__version__",
    "challenge",
    "devices",
    "from_onnx",
    "from_torch",
    "infer",
    "linear",
    "load",
    "network",
    "save",
]


def __getattr__(name: str) -> ModuleType:
    """Load `pysdnn.torch` on first use, because importing PyTorch takes seconds."""
    if name == "torch":
        return importlib.import_module("pysdnn.torch")
    raise AttributeError(f"module 'pysdnn' has no attribute {name!r}")
