"""Linear and convolution modules whose parameters are only their edges."""

import math
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from pysdnn.torch import tensors
from pysdnn.torch.training.operators import sparse_layer
from pysdnn.torch.training.wiring import Geometry, check_pattern

_MOST_ROWS = 1 << 22  # in one launch, whose grid has at most 65,535 tiles of them


class TrainableLayer(nn.Module):
    """What both kinds share.

    Attributes:
        values: The one weight parameter: each edge's weight, by output and then by input.
        starts: A buffer of where each output's edges start, and then of their number.
        indices: A buffer of each edge's input. In a convolution that is its place in a filter.
    """

    values: nn.Parameter
    bias: nn.Parameter | None
    starts: Tensor
    indices: Tensor
    weight_shape: tuple[int, ...]  # outputs first
    dense_type: type[nn.Module]

    @property
    def taps(self) -> int:
        """The weights that one output would have if the layer were dense."""
        return math.prod(self.weight_shape[1:])

    @property
    def weight(self) -> Tensor:
        """A new dense weight, for code that reads one. Writing to it changes nothing."""
        return self.scattered(self.values).reshape(self.weight_shape)

    def places(self) -> Tensor:
        """Return where each edge is in the flattened (outputs, taps) matrix."""
        edges = torch.arange(len(self.indices), device=self.indices.device)
        return (torch.bucketize(edges, self.starts, right=True) - 1) * self.taps + self.indices

    def scattered(self, of_edges: Tensor) -> Tensor:
        """Return that matrix, with a value at each edge and zeros elsewhere."""
        flat = of_edges.new_zeros(math.prod(self.weight_shape))
        return flat.scatter(0, self.places(), of_edges).reshape(-1, self.taps)

    def pattern_of(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `starts` and `indices` for ascending places."""
        firsts = torch.arange(self.weight_shape[0] + 1, device=places.device) * self.taps
        return torch.searchsorted(places, firsts), (places % self.taps).int()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the weights as PyTorch does, but for each output's real number of inputs."""
        counts = self.starts.diff()
        bounds = counts.clamp(min=1).to(self.values.dtype).rsqrt()
        self.values.uniform_(-1, 1).mul_(bounds.repeat_interleave(counts))
        if self.bias is not None:
            self.bias.uniform_(-1, 1).mul_(bounds)

    def _wire(self, mask: Any, axes: int, bias: bool) -> None:
        places, self.weight_shape = _places_in(mask, axes)
        self.values = nn.Parameter(torch.empty(len(places), device=places.device))
        biases = torch.empty(self.weight_shape[0], device=places.device)
        self.register_parameter("bias", nn.Parameter(biases) if bias else None)
        for name, buffer in zip(("starts", "indices"), self.pattern_of(places), strict=True):
            self.register_buffer(name, buffer)
        self.reset_parameters()

    def _runs(self, x: Tensor) -> bool:
        """Otherwise PyTorch computes with the dense weight, or raises its usual error."""
        is_narrow = self.values.dtype in tensors.EXACT_IN_FLOAT32
        return (
            tensors.can_run(x) and not x.is_nested and is_narrow and x.device == self.values.device
        )

    def _product(self, x: Tensor, geometry: Geometry) -> Tensor:
        bias = None if self.bias is None else self.bias.float()
        layer = self.values.float(), bias, self.starts, self.indices, geometry
        if x.shape[0] <= _MOST_ROWS:
            y = sparse_layer(x.float(), *layer)
        else:
            y = torch.cat([sparse_layer(rows.float(), *layer) for rows in x.split(_MOST_ROWS)])
        return tensors.as_result(y, x)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        """Take the saved wiring too, even with another number of edges."""
        starts, indices = (state.get(prefix + name) for name in ("starts", "indices"))
        if starts is not None and indices is not None and starts.shape == self.starts.shape:
            check_pattern(starts.numpy(force=True), indices.numpy(force=True), self.taps)
            if indices.shape != self.indices.shape and prefix + "values" in state:
                self.indices = self.indices.new_empty(indices.shape)
                self.values.data, self.values.grad = self.values.new_empty(indices.shape), None
        super()._load_from_state_dict(state, prefix, *args)


class TrainableLinear(TrainableLayer):
    """A `Linear` that holds, and computes with, only its edges.

    Args:
        mask: (outputs, inputs), not zero at the edges. A dense or sparse tensor, a NumPy array
            or a SciPy sparse matrix.
        bias: Whether it has one.
    """

    dense_type: type[nn.Module] = nn.Linear

    def __init__(self, mask: Any, bias: bool = True) -> None:
        super().__init__()
        self._wire(mask, 2, bias)
        self.out_features, self.in_features = self.weight_shape

    @property
    def weight(self) -> Tensor:
        """A new dense weight, laid out as that of the layer which this one replaced."""
        matrix = self.scattered(self.values)
        return matrix if self.dense_type is nn.Linear else matrix.T

    def forward(self, input: Tensor) -> Tensor:
        """Return `input @ weight.T + bias`."""
        outputs, inputs = self.weight_shape
        if input.shape[-1:] != (inputs,):
            raise RuntimeError(f"a Linear of {inputs} inputs cannot take {tuple(input.shape)}")
        if not self._runs(input):
            return nn.functional.linear(input, self.scattered(self.values), self.bias)
        y = self._product(input.reshape(-1, inputs), Geometry(inputs))
        return y.reshape(*input.shape[:-1], outputs)

    def extra_repr(self) -> str:
        """Describe the layer within `repr(model)`."""
        outputs, inputs = self.weight_shape
        return f"in_features={inputs}, out_features={outputs}, edges={len(self.values)}"


class TrainableConv2d(TrainableLayer):
    """A `Conv2d` that holds, and computes with, only its edges.

    Args:
        mask: (filters, channels / groups, rows, columns), not zero at the edges. A dense or
            sparse tensor, a NumPy array or a SciPy COO array.
        bias: Whether it has one.
        options: `stride`, `padding`, `dilation`, `groups` and `padding_mode`, as for `Conv2d`.
    """

    dense_type: type[nn.Module] = nn.Conv2d

    def __init__(self, mask: Any, bias: bool = True, **options: Any) -> None:
        super().__init__()
        self._wire(mask, 4, bias)
        filters, channels, rows, columns = self.weight_shape
        channels *= options.get("groups", 1)
        checked = nn.Conv2d(channels, filters, (rows, columns), device="meta", **options)
        vars(self).update({k: v for k, v in vars(checked).items() if k not in vars(self)})

    def forward(self: Any, input: Tensor) -> Tensor:
        """Convolve one image or a batch, of any size."""
        x, (left, right, top, bottom) = input, self._reversed_padding_repeated_twice
        if not self._runs(x) or x.ndim not in (3, 4) or x.shape[-3] != self.in_channels:
            return nn.Conv2d._conv_forward(self, x, self.weight, self.bias)  # type: ignore[no-any-return]
        if (left, top) != (right, bottom) or self.padding_mode != "zeros":
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            x, top, left = nn.functional.pad(x, (left, right, top, bottom), mode), 0, 0
        window = *self.kernel_size, *self.stride, top, left, *self.dilation
        geometry = Geometry(self.in_channels, True, self.groups, *window)
        return self._product(x, geometry) if x.ndim == 4 else self._product(x[None], geometry)[0]  # type: ignore[no-any-return]

    def extra_repr(self: Any) -> str:
        """Describe the layer within `repr(model)`."""
        return f"{nn.Conv2d.extra_repr(self)}, edges={len(self.values)}"


def _places_in(mask: Any, axes: int) -> tuple[Tensor, tuple[int, ...]]:
    if scipy.sparse.issparse(mask):
        entries = mask.tocoo()
        places = torch.from_numpy(
            np.ravel_multi_index(entries.coords, mask.shape)[entries.data != 0]
        )
    elif (mask := torch.as_tensor(mask)).layout == torch.strided:
        places = mask.flatten().nonzero().flatten()
    else:
        entries = mask.to_sparse_coo().coalesce()
        strides = torch.tensor(torch.empty(mask.shape, device="meta").stride(), device=mask.device)
        places = (entries.indices().T * strides).sum(1)[entries.values() != 0]
    if len(mask.shape) != axes or 0 in mask.shape:
        raise ValueError(
            f"the mask's shape is {tuple(mask.shape)}; it needs the weight's {axes} axes, "
            "with the outputs first, and none empty"
        )
    return places.unique(), tuple(mask.shape)
