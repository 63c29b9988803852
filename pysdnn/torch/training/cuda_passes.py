"""A trainable layer's passes on a GPU, in PyTorch's memory and on its current stream."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pysdnn import gpu
from pysdnn.gpu.device import Device, open_device
from pysdnn.gpu.sizes import FLOAT_BYTES, pitch_of
from pysdnn.gpu.training.trainable_layer import TrainableLayer
from pysdnn.torch.training.wiring import Wiring


class CudaPasses:
    """As `CpuPasses`. The weights are copied into the panels before each pass."""

    def __init__(self, wiring: Wiring, sample_shape: tuple[int, ...], device: torch.device) -> None:
        network = wiring.network(sample_shape)
        self._gpu = open_device(gpu.require_gpu(device.index))
        self._layer = layer = TrainableLayer(self._gpu, network.plan.steps[0])
        self._outputs = network.plan.outputs
        with torch.inference_mode(False):
            self._blob, self._weight_places, self._bias_places = (
                torch.from_numpy(array).to(device)
                for array in (layer.blob, layer.weight_places, layer.bias_places)
            )
        self._parameters = self._blob[: FLOAT_BYTES * layer.parameter_count].view(torch.float32)

    def forward(self, x: Tensor, values: Tensor, bias: Tensor | None, shape: Any) -> Tensor:
        """Return the outputs, which have that shape."""
        self._parameters.index_copy_(0, self._weight_places, values)
        biases = x.new_zeros(len(self._bias_places)) if bias is None else bias
        self._parameters.index_copy_(0, self._bias_places, biases)
        lanes = _neuron_major(x)
        y = x.new_empty(self._outputs, lanes.shape[1])
        self._run(self._layer.forward, len(x), lanes, y)
        return _sample_major(y, shape)

    def backward(
        self, x: Tensor, values: Tensor, dy: Tensor, needs_dx: bool, needs_dw: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the gradients of x and of the values."""
        operands, dx, dw = (_neuron_major(x), _neuron_major(dy)), None, None
        if needs_dx:
            self._parameters.index_copy_(0, self._weight_places, values)
            lanes = torch.empty_like(operands[0])
            self._run(self._layer.input_backward, len(x), *operands, lanes)
            dx = _sample_major(lanes, tuple(x.shape))
        if needs_dw:
            sums = x.new_empty(self._layer.partial_sums(len(x)), self._layer.parameter_count)
            self._run(self._layer.weight_backward, len(x), *operands, sums)
            dw = sums.index_select(1, self._weight_places).sum(0)
        return dx, dw

    def _run(self, bind: Callable[..., Any], samples: int, *arrays: Tensor) -> None:
        sizes = arrays[0].shape[1], samples
        for kept in (self._blob, self._weight_places, self._bias_places):
            if kept.is_cuda:  # it may have been made on another stream
                kept.record_stream(torch.cuda.current_stream(kept.device))
        launch(self._gpu, lambda *addresses: bind(*addresses, *sizes), self._blob, *arrays)


def launch(device: Device, bind: Callable[..., Any], *arrays: Tensor) -> None:
    """Launch what `bind` returns for the tensors' addresses."""
    stream = torch.cuda.current_stream(arrays[0].device)
    with device.context:
        bind(*(it.data_ptr() for it in arrays)).launch(device.borrow_stream(stream.cuda_stream))


def _neuron_major(batch: Tensor) -> Tensor:
    rows = batch.flatten(1)
    lanes = rows.new_empty(rows.shape[1], pitch_of(len(rows)))
    lanes[:, : len(rows)], lanes[:, len(rows) :] = rows.T, 0
    return lanes


def _sample_major(lanes: Tensor, shape: tuple[int, ...]) -> Tensor:
    batch = lanes.new_empty(shape)
    batch.flatten(1).copy_(lanes[:, : len(batch)].T)
    return batch
