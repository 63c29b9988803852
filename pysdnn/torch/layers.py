"""The sparse layers that `accelerate` puts in the place of PyTorch's.

They need no state of their own, so a layer becomes one by changing its class, and keeps the rest.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import nn

from pysdnn.model import Network
from pysdnn.torch import hooks, products, tensors
from pysdnn.torch.weight_cache import count_changes


class _Sparse:
    """Keeps a layer's parameters ordinary when it is copied, loaded or cast in inference mode."""

    _parameters: dict[str, nn.Parameter | None]
    _is_inside_hooks = False  # see `hooks`

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[misc]
        self._count_changes()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[misc]
        self._count_changes()
        return self

    def _count_changes(self) -> None:
        for parameter in self._parameters.values():
            count_changes(parameter)


class SparseLinear(_Sparse, nn.Linear):
    """A `Linear` that computes from its non-zeros, for inference. Made by `accelerate`.

    It keeps the dense `weight`, so that checkpoints are whole and code that reads it still works.
    """

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter | None) -> None:
        super().__init__(weight.shape[1], weight.shape[0], bias is not None, device="meta")
        self.weight = weight
        self.register_parameter("bias", bias)
        self.network()

    def network(self) -> Network:
        """Return the packed layer, packing it again if the parameters have changed."""
        return products.linear_network(self.weight, self.bias, False, hooks.can_write(self))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Return `input @ weight.T + bias`."""
        return _linear(self, input, inputs_first=False)

    def extra_repr(self) -> str:
        """Describe the layer within `repr(model)`."""
        return f"{super().extra_repr()}{_edges_text(self.weight)}"


class SparseConv1D(_Sparse, nn.Module):
    """Hugging Face's `Conv1D`, computed from its non-zeros. Made by `accelerate`.

    It is a linear layer whose `weight` is (inputs, outputs), as in GPT-2.
    """

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter | None) -> None:
        super().__init__()
        self.nx, self.nf = weight.shape
        self.weight, self.bias = weight, bias
        self.network()

    def network(self) -> Network:
        """Return the packed layer, packing it again if the parameters have changed."""
        return products.linear_network(self.weight, self.bias, True, hooks.can_write(self))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return `x @ weight + bias`."""
        return _linear(self, x, inputs_first=True)

    def extra_repr(self) -> str:
        """Describe the layer within `repr(model)`."""
        inputs, outputs = self.weight.shape
        return f"nf={outputs}, nx={inputs}{_edges_text(self.weight)}"


class SparseConv2d(_Sparse, nn.Conv2d):
    """A `Conv2d` that computes from its non-zeros, for inference. Made by `accelerate`.

    Like `SparseLinear`, it keeps the dense `weight`.
    """

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter | None, **window: Any) -> None:
        filters, channels, rows, columns = weight.shape
        super().__init__(
            channels, filters, (rows, columns), bias=bias is not None, device="meta", **window
        )
        self.weight = weight
        self.register_parameter("bias", bias)
        self.network(rows, columns)

    def network(self, height: int, width: int) -> Network:
        """Return the layer, planned for images of that size. It adds only even zero padding."""
        window = self.stride, self._even_zeros() or (0, 0)
        packed = products.convolution(self.weight, self.bias, *window, hooks.can_write(self))
        return packed.chain(input_shape=(self.weight.shape[1], height, width))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Convolve one image or a batch, of any size."""
        x, weight = input, self.weight
        if not tensors.can_run(x) or x.device != weight.device or not self._fits(x):
            return super().forward(x)
        padding, compares = self._even_zeros(), hooks.can_write(self)
        if padding is None:
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            x = nn.functional.pad(x, self._reversed_padding_repeated_twice, mode)
        layer = weight, self.bias, self.stride, padding or (0, 0)
        if torch.compiler.is_compiling():
            y = tensors.as_result(products.conv2d(x, *layer, compares), x)
        elif x.is_cpu and x.ndim == 4 and _is_channels_last(x):
            net = products.convolution(*layer, compares).channels_last
            y = tensors.run(x.permute(0, 2, 3, 1), net, weight).permute(0, 3, 1, 2)
        else:
            y = tensors.run(x, products.convolution(*layer, compares).network_for(x), weight)
        if y.ndim == 4 and (_is_channels_last(input) or _is_channels_last(weight)):
            return y.contiguous(memory_format=torch.channels_last)  # as PyTorch's result would be
        return y

    def extra_repr(self) -> str:
        """Describe the layer within `repr(model)`."""
        return f"{super().extra_repr()}{_edges_text(self.weight)}"  # type: ignore[no-untyped-call]

    def _fits(self, x: torch.Tensor) -> bool:
        """What does not fit goes to PyTorch, which raises its usual error."""
        if x.is_nested or x.ndim not in (3, 4) or not x.numel():
            return False
        left, right, top, bottom = self._borders()
        channels, height, width = x.shape[-3:]
        return (
            channels == self.in_channels
            and height + top + bottom >= self.kernel_size[0]
            and width + left + right >= self.kernel_size[1]
            and self.dilation == (1, 1)  # segmentation models set this after they are built
        )

    def _borders(self) -> tuple[int, ...]:
        if isinstance(self.padding, str) or self.padding_mode != "zeros":
            return tuple(self._reversed_padding_repeated_twice)
        rows, columns = self.padding
        return columns, columns, rows, rows

    def _even_zeros(self) -> tuple[int, int] | None:
        """Return the padding if a layer can add it, and None if PyTorch must."""
        left, right, top, bottom = self._borders()
        is_even = (left, top) == (right, bottom)
        return (top, left) if is_even and self.padding_mode == "zeros" else None


def edges_of(weight: torch.Tensor) -> int:
    """Count the non-zeros of a dense or sparse tensor."""
    values = weight.detach()
    if weight.layout != torch.strided:
        values = values.to_sparse().coalesce().values()
    return int(values.count_nonzero())


def _linear(
    layer: SparseLinear | SparseConv1D, x: torch.Tensor, inputs_first: bool
) -> torch.Tensor:
    weight, bias = layer.weight, layer.bias
    if not tensors.can_run(x) or x.device != weight.device:
        return _dense(x, weight, bias, inputs_first)
    if x.is_nested:  # TransformerEncoder makes these of a padded batch
        sequences = x.unbind()
        rows = _linear(layer, torch.cat(sequences), inputs_first).split([*map(len, sequences)])
        return torch.nested.as_nested_tensor(list(rows))
    inputs, compares = weight.shape[0 if inputs_first else 1], hooks.can_write(layer)
    if x.shape[-1:] != (inputs,):
        try:  # `from_torch` learns a model's input width from PyTorch's objection to a wrong one
            return _dense(x, weight, bias, inputs_first)
        except RuntimeError as problem:
            message = f"a Linear of {inputs} inputs cannot take the shape {tuple(x.shape)}"
            raise RuntimeError(message) from problem
    if torch.compiler.is_compiling():
        return tensors.as_result(products.linear(x, weight, bias, inputs_first, compares), x)
    return tensors.run(x, products.linear_network(weight, bias, inputs_first, compares), weight)


def _dense(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, inputs_first: bool
) -> torch.Tensor:
    return nn.functional.linear(x, weight.t() if inputs_first else weight, bias)


def _is_channels_last(x: torch.Tensor) -> bool:
    if x.layout != torch.strided:
        return False
    return not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)


def _edges_text(weight: torch.Tensor) -> str:
    has_values = not weight.is_meta and not torch.compiler.is_compiling()
    return f", edges={edges_of(weight)}" if has_values else ""
