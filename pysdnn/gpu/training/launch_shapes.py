"""The grids and blocks that the training kernels are written for."""

from typing import TypeAlias

from pysdnn.core.plan import Step
from pysdnn.gpu.sizes import VECTOR, WARP, divide_up, power_of_two_from

Shape: TypeAlias = tuple[tuple[int, int], tuple[int, int]]

_PASS_THREADS = 128
_GRADIENT_WARPS = 4


def of_pass(rows: int, lanes: int) -> Shape:
    """A thread takes one row, and one vector of samples."""
    vectors = lanes // VECTOR
    across = min(WARP, power_of_two_from(vectors))
    block = across, _PASS_THREADS // across
    return (divide_up(rows, block[1]), divide_up(vectors, across)), block


def of_gradients(slices: int, partial_sums: int) -> Shape:
    """A warp takes one slice, and one partial sum."""
    return (divide_up(slices, _GRADIENT_WARPS), partial_sums), (WARP, _GRADIENT_WARPS)


def conv_input_backward(step: Step, shared_channels: int) -> tuple[str, int]:
    """Return that kernel's name and rows, when so many channels share a list of readers."""
    channels, height, width = step.input_image
    rows = divide_up(channels, shared_channels) * height * width
    return f"conv_input_backward<{shared_channels}>", rows
