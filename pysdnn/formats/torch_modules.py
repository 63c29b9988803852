"""Copies PyTorch modules and reads their weights, with any pruning masks applied."""

import copy
import itertools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

# Forward pre-hooks that do nothing but compute a weight or a bias.
WEIGHT_HOOKS = (prune.BasePruningMethod, SpectralNorm, WeightNorm)


def check_module(module: object) -> None:
    """Raise TypeError unless this is a PyTorch module."""
    if not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"expected a torch.nn.Module, not a {type(module).__name__}; "
            "load a state dict or a checkpoint into its module first"
        )


def copy_of(module: torch.nn.Module, *, share_tensors: bool) -> torch.nn.Module:
    """Return a deep copy, which `copy.deepcopy` alone refuses while masks are attached."""
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    if share_tensors:
        memo |= {id(t): t for t in itertools.chain(module.parameters(), module.buffers())}
    return copy.deepcopy(module, memo)


def plain_type(module: torch.nn.Module) -> type:
    """Return the module's class, without the subclass that parametrizations add."""
    kind: type = parametrize.type_before_parametrizations(module)
    return kind


def refresh_weights(module: torch.nn.Module) -> None:
    """Recompute masked weights, which go stale when an optimiser or a checkpoint changes them."""
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, WEIGHT_HOOKS):
            hook(module, ())


def as_numpy(tensor: torch.Tensor) -> NDArray[np.floating]:
    """Return a tensor's values on the host. Half and bfloat16 widen to float32 exactly."""
    if tensor.is_complex():
        raise ValueError(f"it holds {tensor.dtype}, and a network takes real numbers")
    if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
        raise ValueError("its weights have no values yet")
    dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
    return tensor.detach().to_dense().to("cpu", dtype).numpy()
