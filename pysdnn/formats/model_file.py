"""Saves and loads networks as safetensors files. docs/model-file.md gives the format."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import scipy.sparse
from numpy.typing import NDArray

from pysdnn.arrays import MAX_NEURONS
from pysdnn.atomic_write import atomic_write
from pysdnn.model import Layer, Network, check_network, linear, network

VERSION = 1

_VERSION_KEY = "pysdnn_format"
# A file's codes are the places in these, so both may only grow at the end.
_KINDS = ("linear",)
_ACTIVATIONS = (
    *(None, "relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"),
    *("softmax", "log_softmax"),
)
_TABLE_COLUMNS = 5  # kind, inputs, outputs, edges, activation
_MAX_NARROW_INPUTS = 2**16


def save(net: Network, path: str | os.PathLike[str]) -> None:
    """Write a network to one safetensors file. An existing file is replaced whole or not at all."""
    check_network(net)
    tensors: dict[str, NDArray[Any]] = {
        "input_shape": np.array(net.input_shape, np.int64),
        "layers": np.array([_table_row(layer) for layer in net.layers], np.int64),
        "caps": np.array([layer._packed.cap for layer in net.layers], np.float32),
    }
    for number, layer in enumerate(net.layers):
        starts, indices, values = layer._packed.read_weight()
        narrow = layer.shape[0] <= _MAX_NARROW_INPUTS
        tensors[f"{number}.starts"] = starts
        tensors[f"{number}.indices"] = indices.astype(np.uint16 if narrow else np.uint32)
        tensors[f"{number}.values"] = values
        tensors[f"{number}.bias"] = layer.bias
    with atomic_write(Path(path)) as file:
        file.write(safetensors.numpy.save(tensors, {_VERSION_KEY: str(VERSION)}))


def load(path: str | os.PathLike[str]) -> Network:
    """Read a network that `save` wrote. A damaged, inconsistent or newer file is a ValueError."""
    Path(path).open("rb").close()  # Python's errors name the file and the cause
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _read_network(file)
    except safetensors.SafetensorError as problem:
        raise ValueError(
            f"{path} is truncated, damaged or not a safetensors file ({problem}); "
            "`pysdnn convert` makes a model from other formats"
        ) from None
    except ValueError as problem:
        raise ValueError(f"{path} cannot be loaded: {problem}") from None


def _table_row(layer: Layer) -> tuple[int, ...]:
    return _KINDS.index(layer.kind), *layer.shape, layer.nnz, _ACTIVATIONS.index(layer.activation)


def _read_network(file: Any) -> Network:
    _check_version((file.metadata() or {}).get(_VERSION_KEY))
    input_shape = _read(file, "input_shape", "I64", (None,)).tolist()
    table = _read(file, "layers", "I64", (None, _TABLE_COLUMNS)).tolist()
    caps = _read(file, "caps", "F32", (len(table),)).tolist()
    layers = []
    for number, (row, cap) in enumerate(zip(table, caps, strict=True)):
        try:
            layers.append(_read_layer(file, number, row, cap))
        except ValueError as problem:
            raise ValueError(f"in layer {number}, {problem}") from None
    if (surplus := len(file.keys()) - 3 - 4 * len(table)) > 0:
        raise ValueError(f"its table of {len(table)} layers leaves {surplus} tensors unexplained")
    return network(layers, input_shape=input_shape)


def _check_version(version: str | None) -> None:
    if version is None:
        raise ValueError(
            "pysdnn.save did not write it. For a PyTorch checkpoint, load the weights into their "
            "module and call pysdnn.from_torch"
        )
    if version != str(VERSION):
        raise ValueError(
            f"it has format version {version!r}, and this pysdnn reads version {VERSION}; "
            "a newer file needs a newer pysdnn"
        )


def _read(file: Any, name: str, dtype: str, shape: tuple[int | None, ...]) -> NDArray[Any]:
    """safetensors has checked each tensor's size against the file's, so this allocates no more."""
    try:
        stored = file.get_slice(name)
    except safetensors.SafetensorError:
        raise ValueError(f"the tensor {name!r} is missing") from None
    sizes = stored.get_shape()
    fits = len(sizes) == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(shape, sizes, strict=True)
    )
    if stored.get_dtype() != dtype or not fits:
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(
            f"the tensor {name!r} is {stored.get_dtype()}{sizes}, not {dtype}[{wanted}]"
        )
    tensor: NDArray[Any] = file.get_tensor(name)
    return tensor


def _read_layer(file: Any, number: int, row: list[int], cap: float) -> Layer:
    kind, inputs, outputs, edges, activation = row
    for label, code, known in (("kind", kind, _KINDS), ("activation", activation, _ACTIVATIONS)):
        if not 0 <= code < len(known):
            raise ValueError(f"the {label} {code} is unknown; it may need a newer pysdnn")
    if not (1 <= inputs <= MAX_NEURONS and 1 <= outputs <= MAX_NEURONS):
        raise ValueError(f"the shape is {inputs} x {outputs}; each side is 1 to {MAX_NEURONS:,}")
    index_type = "U16" if inputs <= _MAX_NARROW_INPUTS else "U32"
    starts = _read(file, f"{number}.starts", "I64", (outputs + 1,))
    indices = _read(file, f"{number}.indices", index_type, (edges,))
    values = _read(file, f"{number}.values", "F32", (edges,))
    bias = _read(file, f"{number}.bias", "F32", (outputs,))

    if starts[0] != 0 or starts[-1] != edges or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"the starts do not rise from 0 to the {edges} edges")
    if edges and indices.max() >= inputs:
        raise ValueError(f"the index {indices.max()} is outside its {inputs} inputs")
    weight = scipy.sparse.csc_array((values, indices.astype(np.int32), starts), (inputs, outputs))
    if not weight.has_canonical_format:
        raise ValueError("an output's indices are not strictly ascending")
    return linear(
        weight, bias, activation=_ACTIVATIONS[activation], cap=None if cap == math.inf else cap
    )
