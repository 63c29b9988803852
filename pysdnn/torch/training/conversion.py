"""Turns a model's sparse layers into trainable ones, and back.

A layer changes its class, and so keeps its hooks, its attributes and its places in the model.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pysdnn.importers.torch.modules import check_module, copy_of
from pysdnn.torch import matrices
from pysdnn.torch.attention import join_attention, keep_from_nesting, split_attention
from pysdnn.torch.copies import plain_copy
from pysdnn.torch.layers import SparseConv2d, SparseLinear
from pysdnn.torch.pruning.selection import Layer, find_layers, tied_to_other_kinds
from pysdnn.torch.replacing import check_min_sparsity
from pysdnn.torch.training.modules import TrainableConv2d, TrainableLayer, TrainableLinear

_TYPES: dict[type, type[TrainableLayer]] = {
    **dict.fromkeys((nn.Linear, SparseLinear), TrainableLinear),
    **dict.fromkeys((nn.Conv2d, SparseConv2d), TrainableConv2d),
}


@torch.inference_mode(False)
def trainable(model: nn.Module, *, min_sparsity: float = 0.25) -> nn.Module:
    """Return a copy whose sparse layers hold only their edges as parameters.

    Those are `Linear`, `Conv2d`, Hugging Face's `Conv1D` and the projections of
    `MultiheadAttention`. No optimiser can then bring a removed weight back. `to_dense` undoes it.

    Args:
        model: Any module. It is unchanged.
        min_sparsity: The share of zeros from which a layer is replaced. The others stay dense,
            and training fills in any zeros that they have.

    Warns:
        UserWarning: If no layer was replaced, or a sparse one could not be.
    """
    check_min_sparsity(min_sparsity)
    copy = plain_copy(model)
    for part in list(copy.modules()):
        is_attention = type(part) is nn.MultiheadAttention
        weights = [it for it in part.parameters() if it.ndim == 2] if is_attention else []
        if any(_sparsity(third) >= min_sparsity for it in weights for third in it.chunk(3)):
            split_attention(part)
    keep_from_nesting(copy)
    layers = [it for it in find_layers(copy) if _sparsity(it.matrix) >= min_sparsity]
    embeddings = tied_to_other_kinds(copy, layers)
    if left := [it.name for it in layers if not can_convert(it) or it in embeddings]:
        warnings.warn(
            f"trainable left {len(left)} sparse layers dense, such as {left[0]!r}, and training "
            "will fill in their zeros. It takes plain Linear and Conv2d layers that are not tied "
            "to an embedding",
            stacklevel=3,
        )
    elif not layers:
        warnings.warn(
            f"trainable replaced nothing: no layer has {min_sparsity:.0%} zeros; prune it first",
            stacklevel=3,
        )
    for layer in layers:
        if layer.name not in left:
            make_trainable(layer.modules, layer.matrix != 0)
    return copy


@torch.inference_mode(False)
def to_dense(model: nn.Module) -> nn.Module:
    """Return a copy in which each trainable layer is an ordinary one, with zeros in its weight."""
    check_module(model)
    copy, tied = copy_of(model), dict[int, list[TrainableLayer]]()
    for part in copy.modules():
        if isinstance(part, TrainableLayer):
            tied.setdefault(id(part.values), []).append(part)
    for modules in tied.values():
        make_dense(modules)
    join_attention(copy)
    return copy


def can_convert(layer: Layer) -> bool:
    """A subclass, or a layer whose method has been replaced, may compute something else."""
    return all(
        _type_for(it) and not {"forward", "_conv_forward"} & vars(it).keys() for it in layer.modules
    )


def make_trainable(modules: Sequence[Any], mask: Tensor) -> None:
    """Convert modules that share a weight. The mask is its matrix of edges."""
    first, places = modules[0], mask.flatten().nonzero().flatten()
    shape = tuple(first.weight.shape if first.weight.ndim > 2 else mask.shape)
    values = nn.Parameter(matrices.matrix_of(first).flatten()[places], first.weight.requires_grad)
    for module in modules:
        module._parameters = _renamed(module._parameters, "weight", "values", values)
        if matrices.is_conv1d_of_transformers(module):
            module.dense_type = type(module)
        module.__class__, module.weight_shape = _type_for(module), shape
    starts, indices = first.pattern_of(places)
    for module in modules:
        module.register_buffer("starts", starts)
        module.register_buffer("indices", indices)


def make_dense(modules: Sequence[Any]) -> None:
    """Undo `make_trainable`."""
    first = modules[0]
    weight = nn.Parameter(first.weight.detach().contiguous(), first.values.requires_grad)
    for module in modules:
        module._parameters = _renamed(module._parameters, "values", "weight", weight)
        del module.starts, module.indices, module.weight_shape
        module.__class__ = vars(module).pop("dense_type", module.dense_type)


def _type_for(module: nn.Module) -> type[TrainableLayer] | None:
    is_conv1d = type(module).__name__ == "Conv1D" and matrices.is_conv1d_of_transformers(module)
    return TrainableLinear if is_conv1d else _TYPES.get(type(module))


def _renamed(parameters: dict[str, Any], old: str, new: str, value: Tensor) -> dict[str, Any]:
    return dict((new, value) if item[0] == old else item for item in parameters.items())


def _sparsity(weight: Tensor) -> float:
    return 1 - int(weight.count_nonzero()) / weight.numel()
