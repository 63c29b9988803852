"""Chooses the layers of a PyTorch model that run through pysdnn, and replaces them in a copy."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from pysdnn.importers.torch.modules import check_module, copy_of, plain_type
from pysdnn.torch import folding, hooks
from pysdnn.torch.layers import SparseConv1D, SparseConv2d, SparseLinear, edges_of
from pysdnn.torch.pooling import FastMaxPool2d
from pysdnn.torch.report import COMPARED, Part, Report
from pysdnn.torch.tensors import EXACT_IN_FLOAT32

_MIN_SPARSITY = 2 / 3
_SPARSE_LAYERS = (SparseLinear, SparseConv1D, SparseConv2d)


def accelerate(model: nn.Module, *, min_sparsity: float = _MIN_SPARSITY) -> nn.Module:
    """Return a copy of a model, for inference, whose sparse layers run through pysdnn.

    Those are `Linear`, `Conv2d` and Hugging Face's `Conv1D`. Grouped, dilated and transposed
    convolutions stay as they are. `explain` says which layers of the copy were left, and why.

    Args:
        model: Any module. It is unchanged, and the copy is in the same mode, so call `.eval()`.
        min_sparsity: The share of zeros from which a layer is replaced. Below the default,
            PyTorch's dense product is about as fast.

    Warns:
        UserWarning: If no layer was replaced.
    """
    check_module(model)
    check_min_sparsity(min_sparsity)
    with torch.inference_mode(False), torch.no_grad():
        fast = copy_of(model)
        for part in list(fast.modules()):
            folding.fold_masks(part)
            if isinstance(part, nn.Linear | nn.Conv2d) or _sparse_type(part):
                folding.fold_parametrizations(part)
        sparsities = {part: _sparsity(part) for part in fast.modules() if not _obstacle(part)}
        chosen = {part for part, zeros in sparsities.items() if zeros >= min_sparsity}
        hooks.mark_layers_inside_hooks(fast, chosen)
        for name, part in fast.named_modules():
            if part in chosen:
                _make_sparse(part, name)
    _adapt_neighbours(fast, chosen)
    if not chosen:
        found = (
            f"its sparsest plain Linear or Conv2d has {max(sparsities.values()):.0%} zeros, and "
            f"min_sparsity is {min_sparsity:.0%}; prune it first"
            if sparsities
            else "it has no plain nn.Linear, or nn.Conv2d without groups or dilation, in float32, "
            "float16 or bfloat16"
        )
        remedy = "pysdnn.torch.explain(model) gives each layer's reason"
        warnings.warn(f"accelerate replaced nothing: {found}. {remedy}", stacklevel=2)
    return fast


def accelerate_layer(layer: Any, name: str) -> None:
    """Run one layer on the CPU through pysdnn from now on, if it is sparse enough to gain."""
    if not _obstacle(layer) and layer.weight.is_cpu and _sparsity(layer) >= _MIN_SPARSITY:
        _make_sparse(layer, name)


def check_min_sparsity(min_sparsity: float) -> None:
    """Raise ValueError unless this is a share."""
    if not 0 <= min_sparsity <= 1:
        raise ValueError(f"min_sparsity is {min_sparsity}; pass a fraction from 0 to 1")


def report_on_layers(model: nn.Module) -> Report:
    """Say which of a model's layers run through pysdnn, and why the others with weights do not."""
    taken, left = [], []
    for name, layer in _layers_with_weights(model):
        kind = plain_type(layer).__name__
        if isinstance(layer, _SPARSE_LAYERS):
            compares = hooks.can_write(layer) or layer.weight.is_inference()
            taken.append(Part(name, kind, f"{_sparsity(layer):.0%} zeros{COMPARED * compares}"))
        elif obstacle := _obstacle(layer):
            left.append(Part(name, kind, obstacle))
        else:
            zeros = _sparsity(layer)
            cause = "too few" if zeros < _MIN_SPARSITY else "but accelerate has not replaced it"
            left.append(Part(name, kind, f"it has {zeros:.0%} zeros, {cause}"))
    return Report(tuple(taken), tuple(left))


def _layers_with_weights(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, part in model.named_modules():
        has_matrix = any(
            torch.nn.parameter.is_lazy(tensor) or tensor.ndim > 1
            for tensor in part.parameters(recurse=False)
        )
        if has_matrix or isinstance(part, (nn.Linear, nn.Conv2d, *_SPARSE_LAYERS)):
            yield name, part


def _sparse_type(module: nn.Module) -> type[nn.Module] | None:
    """A subclass may compute something else, or, like attention's `out_proj`, never be called."""
    kind = plain_type(module)
    if kind.__name__ == "Conv1D" and kind.__module__.partition(".")[0] == "transformers":
        return SparseConv1D
    return SparseLinear if kind is nn.Linear else SparseConv2d if kind is nn.Conv2d else None


def _obstacle(module: Any) -> str | None:
    """Say why a module cannot be replaced, however sparse it is."""
    if not _sparse_type(module):
        if isinstance(module, nn.Linear | nn.Conv2d):
            return "it is a subclass, which may compute something else or never be called"
        return "only Linear, Conv2d and Hugging Face's Conv1D are replaced"
    if {"forward", "_conv_forward"} & vars(module).keys():
        return "its forward method has been replaced"
    if isinstance(module, nn.Conv2d) and (module.groups, module.dilation) != (1, (1, 1)):
        return "it is grouped or dilated"
    weight = module.weight
    if type(weight) not in (torch.Tensor, nn.Parameter) or weight.is_mkldnn:
        return "its weight is not an ordinary tensor"
    if weight.dtype not in EXACT_IN_FLOAT32:
        return f"its weight is {weight.dtype}, which float32 cannot hold exactly"
    return "its weight has no values" if weight.is_meta or not weight.numel() else None


def _sparsity(layer: Any) -> float:
    return float(1 - edges_of(layer.weight) / layer.weight.numel())


def _make_sparse(layer: Any, name: str) -> None:
    """Changing the class keeps the layer's buffers, attributes, hooks and ties, all in order."""
    kind = type(layer).__name__
    folding.fold_norms(layer)
    layer.__class__ = _sparse_type(layer)
    image_size = layer.kernel_size if isinstance(layer, SparseConv2d) else ()
    try:
        type(layer).network(layer, *image_size)
    except ValueError as problem:
        raise ValueError(f"cannot accelerate {kind} {name!r}: {problem}") from None


def _adapt_neighbours(model: nn.Module, sparse: set[nn.Module]) -> None:
    convolves = any(isinstance(layer, SparseConv2d) for layer in sparse)
    for part in model.modules():
        if convolves and type(part) is nn.MaxPool2d:
            part.__class__ = FastMaxPool2d
        if isinstance(part, nn.TransformerEncoderLayer):
            for layer in sparse.intersection(part.children()):
                layer.register_forward_pre_hook(hooks.keep_off_the_fused_path)
