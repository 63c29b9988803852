"""`pysdnn::sparse_layer`, and its backward pass, as operators that PyTorch can compile around.

x is float32, and (samples, inputs) or (samples, channels, height, width). The weight is a CSR
matrix of (outputs, taps), given as `starts`, `indices` and `values`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pysdnn.torch.training.cpu_passes import CpuPasses
from pysdnn.torch.training.wiring import Geometry, Wiring, wiring_of

# A CUDA graph's replay would miss a change of wiring.
_TAGS: dict[str, Any] = (
    {"tags": (torch.Tag.cudagraph_unsafe,)} if torch.__version__ >= "2.9" else {}
)


@torch.library.custom_op("pysdnn::sparse_layer", mutates_args=(), **_TAGS)
def sparse_layer(
    x: Tensor,
    values: Tensor,
    bias: Tensor | None,
    starts: Tensor,
    indices: Tensor,
    geometry: Sequence[int],
) -> Tensor:
    """Return the product or the convolution, plus the bias."""
    if values.shape != indices.shape or (bias is not None and len(bias) != len(starts) - 1):
        raise ValueError("the layer needs one value for each index, and one bias for each output")
    shape = Geometry(*geometry).output_shape(x.shape, len(starts) - 1)
    if min(shape[1:]) < 1 or 0 in x.shape[1:]:
        raise RuntimeError(f"the images of {tuple(x.shape)} are smaller than the layer's window")
    if not len(x):
        return x.new_empty(shape)
    operands = x.contiguous(), values.contiguous(), None if bias is None else bias.contiguous()
    wiring = wiring_of(starts, indices, Geometry(*geometry))
    return passes_for(wiring, x).forward(*operands, shape)  # type: ignore[no-any-return]


@torch.library.custom_op("pysdnn::sparse_layer_backward", mutates_args=(), **_TAGS)
def sparse_layer_backward(
    dy: Tensor,
    x: Tensor,
    values: Tensor,
    starts: Tensor,
    indices: Tensor,
    geometry: Sequence[int],
    needs: Sequence[bool],
) -> tuple[Tensor, Tensor]:
    """Return the gradients of x and of the values. One that is not needed is empty."""
    if not len(x):
        dx, dw = _gradients_like(dy, x, values, starts, indices, geometry, needs)
        return dx, dw.zero_()
    operands = (it.contiguous() for it in (x, values, dy))
    wiring = wiring_of(starts, indices, Geometry(*geometry))
    dx, dw = passes_for(wiring, x).backward(*operands, *needs)
    return dx if needs[0] else x.new_empty(0), dw if needs[1] else x.new_empty(0)


def passes_for(wiring: Wiring, x: Tensor) -> Any:
    """Return what runs the layer on such inputs."""
    if x.is_cpu:
        return wiring.prepared(CpuPasses)
    from pysdnn.torch.training.cuda_passes import CudaPasses

    return wiring.prepared(CudaPasses, tuple(x.shape[1:]), x.device)


@sparse_layer.register_fake
def _outputs_like(
    x: Tensor, values: Tensor, bias: Any, starts: Tensor, indices: Tensor, geometry: Sequence[int]
) -> Tensor:
    return x.new_empty(Geometry(*geometry).output_shape(x.shape, starts.shape[0] - 1))


@sparse_layer_backward.register_fake
def _gradients_like(dy: Tensor, x: Tensor, values: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    needs_dx, needs_dw = others[-1]
    return x.new_empty(x.shape if needs_dx else 0), x.new_empty(values.shape if needs_dw else 0)


def _save(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.wiring = inputs[3:]  # saved, they would seem changed by each broadcast of the buffers


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    needs, dx, dw = ctx.needs_input_grad, None, None
    if any(needs[:2]):
        dx, dw = sparse_layer_backward(dy, *ctx.saved_tensors, *ctx.wiring, needs[:2])
    db = dy.sum([0, *range(2, dy.ndim)]) if needs[2] else None
    return dx if needs[0] else None, dw if needs[1] else None, db, None, None, None


sparse_layer.register_autograd(_backward, setup_context=_save)
