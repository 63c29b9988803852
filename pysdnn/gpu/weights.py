"""A network's copy on a GPU, which is uploaded once and freed with the network."""

import weakref
from typing import TYPE_CHECKING

import numpy as np

from pysdnn.core import DEVICE_LAYER_BYTES, PackedNetwork
from pysdnn.gpu.device import Device
from pysdnn.gpu.driver import Buffer, Stream
from pysdnn.gpu.sizes import round_up
from pysdnn.gpu.workspace import workspaces_of
from pysdnn.model import Network

if TYPE_CHECKING:
    from pysdnn.gpu.plan import Plan

_ALIGNMENT = 256

_uploaded: weakref.WeakKeyDictionary[Network, dict[Device, "Weights"]] = weakref.WeakKeyDictionary()


class Weights:
    """One buffer: a table of the layers, then their interleaved panels.

    Attributes:
        workspaces: The device's idle workspaces, which go when its last network does.
        plans: The recent plans, oldest first, by workspace and sample count.
    """

    def __init__(self, device: Device, network: PackedNetwork) -> None:
        self.device, self.network = device, network
        self.workspaces = workspaces_of(device)
        self.plans: dict[tuple[int, int], Plan] = {}

        offsets, rows = {}, {}
        size = round_up(len(network.layers) * DEVICE_LAYER_BYTES, _ALIGNMENT)
        for layer in dict.fromkeys(network.layers):  # a layer may be used more than once
            offsets[layer] = size
            rows[layer], block_bytes = layer.describe_for_device(size)
            size += block_bytes
        self._buffer = self.workspaces.making_room(
            lambda: Buffer(device.context, size, "the network's weights")
        )
        self.address = self._buffer.address

        table = np.frombuffer(b"".join(rows[layer] for layer in network.layers), np.uint8)
        with device.streams.lend(1) as ((stream, _),):
            self._upload(stream, 0, table)
            for layer, offset in offsets.items():
                self._upload(stream, offset, layer.interleave())

    def _upload(self, stream: Stream, offset: int, block: np.ndarray) -> None:
        try:
            stream.upload(self.address + offset, block.ctypes.data, block.nbytes)
        finally:
            stream.synchronise()


def weights_of(net: Network, device: Device) -> Weights:
    """Return the network's copy on the device, uploading it the first time."""
    with device.lock:
        copies = _uploaded.setdefault(net, {})
        if device not in copies:
            copies[device] = Weights(device, net._packed)
        return copies[device]
