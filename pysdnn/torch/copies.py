"""The copies of a user's model that pruning and training work on, and the one that they return."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

from pysdnn.importers.torch.modules import check_module, copy_of
from pysdnn.torch import folding
from pysdnn.torch.attention import join_attention, split_attention
from pysdnn.torch.batches import is_half
from pysdnn.torch.matrices import has_matrix


def plain_copy(model: nn.Module) -> nn.Module:
    """Return a copy in which each layer's weight is a parameter, with any mask or norm applied."""
    check_module(model)
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("a TorchScript model's layers cannot be changed; pass the original module")
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    with torch.inference_mode(False), torch.no_grad():
        plain = copy_of(getattr(model, "_orig_mod", model))
        for part in list(plain.modules()):
            folding.fold_masks(part)
            if has_matrix(part):
                folding.fold_parametrizations(part)
                folding.fold_norms(part)
    return plain


def working_copy(model: nn.Module) -> nn.Module:
    """Return a plain copy in eval mode, in which every projection is a layer and none is half."""
    working = plain_copy(model).eval()
    for name, tensor in working.named_parameters():
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ValueError(f"{name} has no values yet")
        if tensor.layout == torch.strided and not tensor.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity")
    split_attention(working)
    return working._apply(lambda x: x.float() if is_half(x) else x)  # type: ignore[no-any-return]


def with_weights_of(working: nn.Module, model: nn.Module) -> nn.Module:
    """Return a plain copy of the model with a working copy's values. That is of no use after."""
    result = plain_copy(model)
    join_attention(working)
    result.load_state_dict(working.state_dict())
    return result


@contextlib.contextmanager
def fitting(model: nn.Module) -> Iterator[None]:
    """Turn autocast off, and cuDNN for a recurrent model, which it cannot train in eval mode."""
    was_enabled = torch.backends.cudnn.enabled
    if was_enabled and any(isinstance(part, nn.RNNBase) for part in model.modules()):
        torch.backends.cudnn.enabled = False
    try:
        with torch.autocast(device_of(model).type, enabled=False):
            yield
    finally:
        if torch.backends.cudnn.enabled != was_enabled:
            torch.backends.cudnn.enabled = was_enabled


def device_of(model: nn.Module) -> torch.device:
    """Return where the model takes its inputs."""
    return next(model.parameters()).device
