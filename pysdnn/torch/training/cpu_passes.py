"""A trainable layer's passes on the CPU, on PyTorch's threads."""

from typing import Any

import torch
from torch import Tensor

from pysdnn.core import PackedNetwork, TrainableLayer
from pysdnn.torch import tensors
from pysdnn.torch.training.wiring import Wiring


class CpuPasses:
    """Tensors are float32 and contiguous, and have at least one sample."""

    def __init__(self, wiring: Wiring, network: PackedNetwork, device: torch.device) -> None:
        self._layer = TrainableLayer(network, wiring.transposed())
        self._output_shape = network.output_shape

    def forward(self, x: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        """Return the outputs."""
        y = tensors.empty((len(x), *self._output_shape), x)
        self._layer.forward(*_arrays(x, values, bias, y), *_threads())
        return y

    def backward(
        self, x: Tensor, values: Tensor, dy: Tensor, needs_dx: bool, needs_dw: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the gradients of x and of the values."""
        dx = tensors.empty(tuple(x.shape), x) if needs_dx else None
        dw = torch.empty_like(values) if needs_dw else None
        self._layer.backward(*_arrays(x, values, dy, dx, dw), *_threads())
        return dx, dw


def _arrays(*given: Tensor | None) -> Any:
    return [None if it is None else it.detach().numpy() for it in given]


def _threads() -> tuple[int, int]:
    return torch.get_num_threads(), tensors.pytorch_team()
