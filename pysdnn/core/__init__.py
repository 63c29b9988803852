"""The C library, and its Cython wrapper."""

import threadpoolctl

from pysdnn._version import __version__
from pysdnn.core._sdnn import (
    ACTIVATIONS,
    DEVICE_LAYER_BYTES,
    LOSSES,
    MAX_CHECKPOINTS,
    OPTIMIZERS,
    STEP,
    CpuTrainer,
    PackedLayer,
    PackedNetwork,
    default_threads,
    isa,
    supported_isas,
)

__all__ = [
    "ACTIVATIONS",
    "DEVICE_LAYER_BYTES",
    "LOSSES",
    "MAX_CHECKPOINTS",
    "OPTIMIZERS",
    "STEP",
    "CpuTrainer",
    "PackedLayer",
    "PackedNetwork",
    "default_threads",
    "isa",
    "supported_isas",
]


class _PoolController(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets threadpoolctl, and so scikit-learn and joblib, limit the C core's pool."""

    user_api = internal_api = "pysdnn"
    filename_prefixes = ("_sdnn",)
    check_symbols = ("sdnn_default_threads",)

    def get_num_threads(self) -> int:
        return default_threads()

    def set_num_threads(self, num_threads: int) -> None:
        self.dynlib.sdnn_set_default_threads(num_threads)

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_PoolController)
