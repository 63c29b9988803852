"""Keeps what was packed from some tensors until they change or are freed.

PyTorch counts a tensor's changes in place, but not those made through `.data` or NumPy, and not
at all for a tensor made in inference mode. So each use also reads a few of the values, which shows
any change to much of a tensor. Where that is not enough, the whole tensor is compared with a copy.
"""

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Hashable, Sequence
from itertools import repeat
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch

Packed = TypeVar("Packed")

_SAMPLED_NON_ZEROS, _SAMPLED_ZEROS = 24, 8
_CANDIDATES = 1 << 14  # enough to find that many non-zeros in a very sparse weight
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


class WeightCache(Generic[Packed]):
    """It is keyed by the tensors' memory, because compiled code passes tensors but no module."""

    def __init__(self, rechecks: bool = False) -> None:
        """With `rechecks`, a tensor that was written with the values that it had is unchanged."""
        self._rechecks = rechecks
        self._entries: dict[Hashable, _Entry[Packed]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(
        self,
        tensors: Sequence[torch.Tensor],
        pack: Callable[[], Packed],
        settings: Hashable = None,
        compares: bool = False,
    ) -> Packed:
        """Return what `pack()` gave for these values and settings. That must not hold the tensors.

        With `compares`, every value is read, so that no change is missed.
        """
        pieces = [*tensors]
        for tensor in tensors:
            if tensor.layout is not torch.strided:
                pieces = [piece for it in tensors for piece in _strided_pieces(it)]
        key = settings, *map(_place, pieces)
        entry = self._entries.get(key)
        if entry and all(map(_Snapshot.matches, entry.snapshots, pieces, repeat(compares))):
            return entry.packed

        def forget(_: object) -> None:
            self._entries.pop(key, None)

        packed = pack()
        snapshots = [_Snapshot(piece, compares or self._rechecks) for piece in pieces]
        storages = [weakref.ref(piece.untyped_storage(), forget) for piece in pieces]
        self._entries[key] = _Entry(packed, snapshots, storages)
        return packed


def count_changes(parameter: torch.Tensor | None) -> None:
    """Make an inference tensor an ordinary one, in place, so that it need not be compared."""
    if type(parameter) is torch.nn.Parameter and parameter.is_inference():
        # Swapping fails if something else holds the tensor, which is then compared after all.
        with torch.inference_mode(False), contextlib.suppress(RuntimeError):
            ordinary = torch.nn.Parameter(parameter.detach().clone(), parameter.requires_grad)
            vars(ordinary).update(vars(parameter))
            torch.utils.swap_tensors(parameter, ordinary)


class _Snapshot:
    """Tells whether a tensor has changed. It holds no reference to the tensor or its memory."""

    def __init__(self, tensor: torch.Tensor, compares: bool) -> None:
        self._version = None if tensor.is_inference() else tensor._version
        self._copy = _bits(tensor).clone() if compares or self._version is None else None
        self._memory = _memory(tensor)
        self._places = _sampled_places(self._memory)
        self._sample = self._sampled()

    def matches(self, tensor: torch.Tensor, compares: bool) -> bool:
        """The tensor must lie where the first did, which also makes `_memory` safe to read."""
        if not (compares or tensor.is_inference() or tensor._version != self._version):
            return self._sampled() == self._sample
        if self._copy is None or not _are_equal(_bits(tensor), self._copy):
            return False
        self._version = None if tensor.is_inference() else tensor._version
        return True

    def _sampled(self) -> bytes:
        # `take` would first copy all of an unaligned tensor, as those mapped from a file can be.
        return bytes(self._memory[self._places].data)


class _Entry(NamedTuple, Generic[Packed]):
    packed: Packed
    snapshots: list[_Snapshot]
    storages: list[weakref.ref[torch.UntypedStorage]]  # each removes the entry when it is freed


def _strided_pieces(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    layout = tensor.layout
    if layout is torch.strided:
        return (tensor,)
    if layout is torch.sparse_coo:
        return tensor._values(), tensor._indices()
    if layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.values(), tensor.crow_indices(), tensor.col_indices()
    return tensor.values(), tensor.ccol_indices(), tensor.row_indices()


def _place(x: torch.Tensor) -> Hashable:
    return id(x.untyped_storage()), x.data_ptr(), x.dtype, x.shape, x.stride()


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    """As integers, so that a NaN equals itself."""
    return tensor.detach().view(_INTEGERS.get(tensor.itemsize, tensor.dtype))


def _are_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return np.array_equal(a.numpy(), b.numpy()) if a.is_cpu else torch.equal(a, b)  # twice as fast


def _memory(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """Return the span of host memory that a tensor lies in, without keeping it alive."""
    if not tensor.is_cpu or not tensor.numel():  # reading from a GPU would wait for its stream
        return np.empty(0)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    span = (ctypes.c_char * ((last + 1) * tensor.itemsize)).from_address(tensor.data_ptr())
    return np.frombuffer(memoryview(span), f"u{min(tensor.itemsize, 8)}")


def _sampled_places(memory: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if memory.size <= _SAMPLED_NON_ZEROS + _SAMPLED_ZEROS:
        return np.arange(memory.size)
    count = min(memory.size, _CANDIDATES)
    places = np.random.default_rng(0).choice(memory.size, count, replace=False)
    is_zero = memory[places] << 1 == 0  # masking a negative weight gives -0.0
    return np.concatenate([places[~is_zero][:_SAMPLED_NON_ZEROS], places[is_zero][:_SAMPLED_ZEROS]])
