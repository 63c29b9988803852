"""Sees a linear layer or a convolution as a product by one matrix.

The matrix is (outputs, inputs). A convolution's inputs are its taps, and it has a row of inputs
and a row of outputs at each position.
"""

import math
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

Convolution: TypeAlias = nn.Conv1d | nn.Conv2d | nn.Conv3d


def is_conv1d_of_transformers(module: nn.Module) -> bool:
    """Say whether it is GPT-2's linear layer, whose weight is (inputs, outputs)."""
    return any(
        kind.__name__ == "Conv1D" and kind.__module__.partition(".")[0] == "transformers"
        for kind in type(module).__mro__
    )


def has_matrix(module: nn.Module) -> bool:
    """Say whether the functions here take this module."""
    return isinstance(module, nn.Linear | Convolution) or is_conv1d_of_transformers(module)


def matrix_of(layer: Any, like_weight: Tensor | None = None) -> Tensor:
    """Return the matrix of the layer's weight, or of another tensor of that shape."""
    weight = layer.weight.detach() if like_weight is None else like_weight
    return weight.T if is_conv1d_of_transformers(layer) else weight.flatten(1)


def like_weight(layer: Any, matrix: Tensor) -> Tensor:
    """Undo `matrix_of`."""
    return matrix.T if is_conv1d_of_transformers(layer) else matrix.reshape(layer.weight.shape)


def window_area(layer: nn.Module) -> int:
    """Return the taps that one input channel has."""
    return math.prod(layer.kernel_size) if isinstance(layer, Convolution) else 1


def group_count(layer: nn.Module) -> int:
    """Return how many ranges of outputs read inputs of their own."""
    return layer.groups if isinstance(layer, Convolution) else 1


def channel_axis(layer: nn.Module) -> int:
    """Return the axis of the layer's inputs and outputs that its matrix works along."""
    return -1 - len(layer.kernel_size) if isinstance(layer, Convolution) else -1


def position_count(layer: nn.Module, y: Tensor) -> int:
    """Return the rows in one call's outputs, over the whole batch."""
    return y.numel() // y.shape[channel_axis(layer)]


def output_rows(layer: nn.Module, y: Tensor, positions: Tensor | None = None) -> Tensor:
    """Return (positions, outputs), for all the positions or for some."""
    y = torch.atleast_2d(y.movedim(channel_axis(layer), -1))
    return (
        y.flatten(0, -2) if positions is None else y[torch.unravel_index(positions, y.shape[:-1])]
    )


def input_rows(layer: nn.Module, x: Tensor, positions: Tensor) -> Tensor:
    """Return what some of the rows of outputs were computed from, with every group's inputs."""
    if not isinstance(layer, Convolution):
        return x.reshape(-1, x.shape[-1])[positions]
    axes = len(layer.kernel_size)
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    images = x.reshape(-1, *x.shape[-1 - axes :])
    windows = nn.functional.pad(images, layer._reversed_padding_repeated_twice, mode)
    window = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for axis, (size, stride, dilation) in enumerate(window, start=2):
        windows = windows.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    windows = windows.movedim(1, 1 + axes)  # (batch, *position, channel, *window)
    return windows[torch.unravel_index(positions, windows.shape[: 1 + axes])].flatten(1)
