"""Lays arrays out one after another, to share one allocation and one copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysdnn.gpu.driver import Stream
from pysdnn.gpu.sizes import round_up

_ALIGNMENT = 256


class Blob:
    """Hands out offsets. `size` is the bytes so far."""

    def __init__(self, *first: NDArray[Any]) -> None:
        self.size = 0
        self.arrays: dict[int, NDArray[Any]] = {}  # by offset
        for array in first:
            self.add(array)

    def reserve(self, size: int) -> int:
        """Return the offset of that many bytes."""
        offset, self.size = self.size, self.size + round_up(max(1, size), _ALIGNMENT)
        return offset

    def add(self, array: NDArray[Any]) -> int:
        """Return the offset at which the array belongs."""
        offset = self.reserve(array.nbytes)
        self.arrays[offset] = np.ascontiguousarray(array)
        return offset

    def as_bytes(self) -> NDArray[np.uint8]:
        """Return the whole blob, for a caller that copies it to the device itself."""
        whole = np.zeros(self.size, np.uint8)
        for offset, array in self.arrays.items():
            whole[offset : offset + array.nbytes] = array.reshape(-1).view(np.uint8)
        return whole

    def upload(self, stream: Stream, address: int) -> None:
        """Copy the arrays to a buffer on the device, and wait."""
        try:
            for offset, array in self.arrays.items():
                stream.upload(address + offset, array.ctypes.data, array.nbytes)
        finally:
            stream.synchronise()
