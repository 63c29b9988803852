"""Checks and packs a trainable layer's pattern of edges, and keeps that until it changes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from torch import Tensor

from pysdnn.core import PackedLayer, PackedNetwork
from pysdnn.model.arrays import Compressed
from pysdnn.torch.weight_cache import WeightCache

MAX_EDGES = 2**31 - 1
_KEPT_IMAGE_SIZES = 8  # on a GPU, each holds a copy of the layer

_PACKED = WeightCache["Wiring"](rechecks=True)  # DistributedDataParallel rewrites every buffer


class Geometry(NamedTuple):
    """A layer's sizes besides its outputs. It goes to an operator as a list of integers."""

    inputs: int  # or channels
    convolves: int = False
    groups: int = 1
    rows: int = 1  # of the window
    columns: int = 1
    row_stride: int = 1
    column_stride: int = 1
    row_padding: int = 0
    column_padding: int = 0
    row_dilation: int = 1
    column_dilation: int = 1

    @property
    def taps(self) -> int:
        """The weights that one output would have if it were dense."""
        return self.inputs // self.groups * self.rows * self.columns

    @property
    def window(self) -> tuple[int, ...]:
        """The size, stride and padding of the rows and the columns. Dilation widens the size."""
        height = (self.rows - 1) * self.row_dilation + 1
        width = (self.columns - 1) * self.column_dilation + 1
        return (
            height,
            self.row_stride,
            self.row_padding,
            width,
            self.column_stride,
            self.column_padding,
        )

    def output_shape(self, input_shape: Sequence[int], outputs: int) -> tuple[int, ...]:
        """Return that for a batch of rows, or of images."""
        samples, _, *image = input_shape
        axes = zip(image, (self.window[:3], self.window[3:]), strict=False)
        return (
            samples,
            outputs,
            *((n + 2 * pad - size) // step + 1 for n, (size, step, pad) in axes),
        )


class Wiring:
    """A pattern in panels, with edge numbers for weights: see core/train/trainable_layer.h."""

    def __init__(self, starts: Tensor, indices: Tensor, geometry: Geometry) -> None:
        self.geometry = geometry
        self._matrix = _numbered(starts.numpy(force=True), indices.numpy(force=True), geometry)
        self._prepared = functools.lru_cache(_KEPT_IMAGE_SIZES)(lambda *key: list[Any]())

    def prepared(self, make: Any, *arguments: Any) -> Any:
        """Return `make(self, *arguments)`, once for each set of arguments."""
        if not (kept := self._prepared(make, *arguments)):
            kept.append(make(self, *arguments))
        return kept[0]

    def linear(self) -> tuple[PackedNetwork, PackedLayer | None]:
        """Return the layer over its taps, and its transpose unless that would break wide panels."""
        layer = _pack(self._matrix, None)
        is_unstructured = 2 * layer.panel_count > layer.outputs
        transposed = _pack(self._matrix.T.tocsr(), None) if is_unstructured else None
        return PackedNetwork.build((layer,), self._matrix.shape[1:]), transposed

    def network(self, sample_shape: tuple[int, ...]) -> PackedNetwork:
        """Return the layer for such samples. A dilated convolution is a sparser, wider one."""
        matrix, geometry = self._matrix, self.geometry
        if not geometry.convolves:
            return PackedNetwork.build((_pack(matrix, None),), sample_shape)
        height, width = geometry.window[::3]
        lines, column = np.divmod(matrix.indices.astype(np.int64), geometry.columns)
        channel, row = np.divmod(lines, geometry.rows)
        lines = channel * height + row * geometry.row_dilation
        entries = matrix.data, lines * width + column * geometry.column_dilation, matrix.indptr
        wider = scipy.sparse.csr_array(entries, (matrix.shape[0], geometry.inputs * height * width))
        return PackedNetwork.build((_pack(wider, geometry.window),), sample_shape)


def wiring_of(starts: Tensor, indices: Tensor, geometry: Geometry) -> Wiring:
    """Return the packed pattern."""
    return _PACKED.get((starts, indices), lambda: Wiring(starts, indices, geometry), geometry)


def check_pattern(starts: NDArray[Any], indices: NDArray[Any], taps: int) -> None:
    """Raise ValueError unless these are the row offsets and sorted columns of a CSR matrix."""
    counts = np.diff(starts)
    if not len(counts) or starts[0] != 0 or starts[-1] != len(indices) or (counts < 0).any():
        raise ValueError(f"the layer's starts do not rise from 0 to its {len(indices)} edges")
    if len(indices) > MAX_EDGES:
        raise ValueError(f"the layer has {len(indices):,} edges, and the limit is {MAX_EDGES:,}")
    if ((indices < 0) | (indices >= taps)).any():
        raise ValueError(f"the layer's indices are not all from 0 to {taps - 1}")
    if (np.diff(np.repeat(np.arange(len(counts)) * taps, counts) + indices) <= 0).any():
        raise ValueError("the layer's indices do not rise within each output")


def _numbered(starts: NDArray[Any], indices: NDArray[Any], geometry: Geometry) -> Any:
    """A grouped convolution is a sparser plain one, over every group's taps."""
    check_pattern(starts, indices, geometry.taps)
    outputs, numbers = len(starts) - 1, np.arange(1, len(indices) + 1, dtype=np.uint32)
    groups = np.repeat(np.arange(outputs) // (outputs // geometry.groups), np.diff(starts))
    entries = numbers, indices + groups * geometry.taps, starts
    return scipy.sparse.csr_array(entries, (outputs, geometry.groups * geometry.taps), copy=True)


def _pack(matrix: Any, window: tuple[int, ...] | None) -> PackedLayer:
    lines = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32)
    numbered, (outputs, inputs) = Compressed(*lines, matrix.data.view(np.float32)), matrix.shape
    kind = "conv2d" if window else "linear"
    return PackedLayer(inputs, numbered, np.zeros(outputs, np.float32), None, np.inf, kind, window)
