"""Runs the pruned Linear layers of any PyTorch model through pysdnn."""

import ctypes
import functools
import warnings
from typing import TYPE_CHECKING, Any, NoReturn

from pysdnn.formats import require
from pysdnn.inference import infer
from pysdnn.model import Network, linear, network

if not TYPE_CHECKING:
    require("torch", "torch")

import torch
from torch import nn

from pysdnn.formats import torch_modules

__all__ = ["SparseLinear", "accelerate"]

_EXACT_IN_FLOAT32 = (torch.float32, torch.float16, torch.bfloat16)


def accelerate(model: nn.Module, *, min_sparsity: float = 2 / 3) -> nn.Module:
    """Return a copy of a model, for inference, whose sparse `Linear` layers run through pysdnn.

    Args:
        model: Any module. It is unchanged, and the copy is in the same mode, so call `.eval()`.
        min_sparsity: The share of zeros from which a layer is replaced. Below the default,
            PyTorch's dense product is about as fast.

    Warns:
        UserWarning: If no layer was replaced.
    """
    torch_modules.check_module(model)
    if not 0 <= min_sparsity <= 1:
        raise ValueError(f"min_sparsity is {min_sparsity}; pass a fraction from 0 to 1")
    with torch.inference_mode(False), torch.no_grad():
        root = nn.Sequential(torch_modules.copy_of(model))
        for part in list(root.modules()):
            torch_modules.fold_masks(part)
        sparsities = {part: _sparsity(part) for part in root.modules() if _is_plain_linear(part)}
        replacements = {
            part: _replacement(part, name.partition(".")[2])
            for name, part in root.named_modules()
            if sparsities.get(part, -1) >= min_sparsity
        }
    for parent in list(root.modules()):
        for name, child in parent._modules.items():
            if child in replacements:
                parent._modules[name] = replacements[child]
                if isinstance(parent, nn.TransformerEncoderLayer):
                    replacements[child].register_forward_pre_hook(_keep_off_the_fused_path)
    if not replacements:
        found = (
            f"its sparsest plain Linear has {max(sparsities.values()):.0%} zeros, and "
            f"min_sparsity is {min_sparsity:.0%}; prune it first"
            if sparsities
            else "it has no plain nn.Linear in float32, float16 or bfloat16"
        )
        warnings.warn(f"accelerate replaced nothing: {found}", stacklevel=2)
    return root[0]


class SparseLinear(nn.Linear):
    """A `Linear` that computes from its non-zeros, for inference. Made by `accelerate`.

    It keeps the dense `weight`, so that checkpoints are whole and code that reads it still works.
    """

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter | None) -> None:
        super().__init__(weight.shape[1], weight.shape[0], bias is not None, device="meta")
        self.weight = weight
        self.register_parameter("bias", bias)
        self._packed_from: list[tuple[torch.Tensor, int]] = []
        self.network()

    def network(self) -> Network:
        """Return the packed layer, packing it again if the parameters have changed."""
        state = [
            (parameter, 0 if parameter.is_inference() else parameter._version)
            for parameter in (self.weight, self.bias)
            if parameter is not None
        ]
        if _identity(state) != _identity(self._packed_from):
            bias = None if self.bias is None else torch_modules.as_numpy(self.bias)
            self._network = network([linear(torch_modules.as_numpy(self.weight).T, bias)])
            # Holding the storage keeps its address from being given to other values.
            self._packed_from = [(tensor.detach(), version) for tensor, version in state]
        return self._network

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Return `input @ weight.T + bias`."""
        if not _can_run(input) or input.device != self.weight.device:
            return super().forward(input)
        if input.is_nested:  # TransformerEncoder makes these of a padded batch
            sequences = input.unbind()
            rows = torch.split(self.forward(torch.cat(sequences)), list(map(len, sequences)))
            return torch.nested.as_nested_tensor(list(rows))
        if torch.is_grad_enabled():
            result: torch.Tensor = _WithoutGradient.apply(input, self.weight, self.network())  # type: ignore[no-untyped-call]
            return result
        return _run(input, self.network())

    def extra_repr(self) -> str:
        """Describe the layer within `repr(model)`."""
        return f"{super().extra_repr()}, edges={self._network.nnz}"


class _WithoutGradient(torch.autograd.Function):
    """Lets the forward pass work in eval mode without `no_grad`."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, net: Network) -> torch.Tensor:
        return _run(x, net)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        raise RuntimeError("an accelerated model is for inference only; train the original")


def _identity(state: list[tuple[Any, int]]) -> list[tuple[int, int]]:
    return [(tensor.data_ptr(), version) for tensor, version in state]


def _is_plain_linear(module: nn.Module) -> bool:
    """A subclass may compute something else, or, like attention's `out_proj`, never be called."""
    if torch_modules.plain_type(module) is not nn.Linear or "forward" in vars(module):
        return False
    torch_modules.refresh_weights(module)
    weight: Any = module.weight
    ordinary = type(weight) in (torch.Tensor, nn.Parameter) and weight.layout == torch.strided
    return ordinary and weight.dtype in _EXACT_IN_FLOAT32 and weight.numel() and not weight.is_meta


def _sparsity(module: Any) -> float:
    return float(1 - torch.count_nonzero(module.weight).item() / module.weight.numel())


def _replacement(module: Any, name: str) -> SparseLinear:
    trainable = any(parameter.requires_grad for parameter in module.parameters())

    def as_parameter(tensor: Any) -> Any:
        # A parameter is kept as it is, because it may be tied to another module's.
        if tensor is None or isinstance(tensor, nn.Parameter):
            return tensor
        return nn.Parameter(tensor.detach(), requires_grad=trainable)

    try:
        replacement = SparseLinear(as_parameter(module.weight), as_parameter(module.bias))
    except ValueError as problem:
        raise ValueError(f"cannot accelerate Linear {name!r}: {problem}") from None
    for key, hook in module._forward_pre_hooks.items():
        if not isinstance(hook, torch_modules.WEIGHT_HOOKS):
            with_kwargs = key in module._forward_pre_hooks_with_kwargs
            replacement.register_forward_pre_hook(hook, with_kwargs=with_kwargs)
    for key, hook in module._forward_hooks.items():
        replacement.register_forward_hook(
            hook, with_kwargs=key in module._forward_hooks_with_kwargs
        )
    return replacement.train(module.training)


def _keep_off_the_fused_path(module: nn.Module, inputs: Any) -> None:
    """TransformerEncoderLayer multiplies by the dense weights itself, unless it finds a hook."""


def _can_run(x: torch.Tensor) -> bool:
    """Tracers and compilers cannot see into pysdnn, so they get the dense product."""
    return (
        not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined,no-untyped-call]
        and type(x) in (torch.Tensor, nn.Parameter)
        and x.dtype in _EXACT_IN_FLOAT32
        and x.layout == torch.strided
        and (not x.is_nested or x.dim() > 2)
        and (x.is_cpu or (x.is_cuda and not torch.cuda.is_current_stream_capturing()))
    )


def _run(x: torch.Tensor, net: Network) -> torch.Tensor:
    inputs, outputs = net._packed.inputs, net._packed.outputs
    if x.ndim == 0 or x.shape[-1] != inputs:
        raise RuntimeError(f"a Linear of {inputs} inputs cannot take the shape {tuple(x.shape)}")
    rows = x.detach().float()
    y = rows.new_empty((*x.shape[:-1], outputs))
    if x.is_cuda:
        with torch.cuda.device(x.device):
            infer(net, rows, out=y, stream=torch.cuda.current_stream().cuda_stream)
    else:
        batch, out = rows.numpy().reshape(-1, inputs), y.numpy().reshape(-1, outputs)
        net._packed.run(batch, out, torch.get_num_threads(), None, _pytorch_team())
    place = x.device.type
    return y.to(torch.get_autocast_dtype(place) if torch.is_autocast_enabled(place) else x.dtype)


@functools.cache
def _pytorch_team() -> int:
    """Return the address of the call that runs work on PyTorch's OpenMP threads, or 0.

    Those threads spin between PyTorch's operations, and would fight our own for the cores.
    """
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(start, ctypes.c_void_p).value or 0 if start else 0
