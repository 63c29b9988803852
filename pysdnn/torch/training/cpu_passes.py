"""A trainable layer's passes on the CPU, on PyTorch's threads."""

from typing import Any

import torch
from torch import Tensor

from pysdnn.core import TrainableLayer
from pysdnn.torch import tensors
from pysdnn.torch.training.wiring import Wiring


class CpuPasses:
    """Tensors are float32 and contiguous, and have at least one sample. Images have any size."""

    def __init__(self, wiring: Wiring) -> None:
        self._layer, it = TrainableLayer(*wiring.linear()), wiring.geometry
        rows = it.rows, it.row_stride, it.row_padding
        columns = it.columns, it.column_stride, it.column_padding
        window = *rows, *columns, it.row_dilation, it.column_dilation
        self._window = window if it.convolves else None

    def forward(self, x: Tensor, values: Tensor, bias: Tensor | None, shape: Any) -> Tensor:
        """Return the outputs, which have that shape."""
        y = tensors.empty(shape, x)
        self._layer.forward(*self._arguments(x, values, bias, y))
        return y

    def backward(
        self, x: Tensor, values: Tensor, dy: Tensor, needs_dx: bool, needs_dw: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return the gradients of x and of the values."""
        dx = tensors.empty(tuple(x.shape), x) if needs_dx else None
        dw = torch.empty_like(values) if needs_dw else None
        self._layer.backward(*self._arguments(x, values, dy, dx, dw))
        return dx, dw

    def _arguments(self, *given: Tensor | None) -> list[Any]:
        arrays = (None if it is None else it.detach().numpy() for it in given)
        return [*arrays, self._window, torch.get_num_threads(), tensors.pytorch_team()]
