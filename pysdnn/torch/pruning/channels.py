"""Finds the layers whose filters can go together with the input channels of the next layer.

No list of operators is needed: gradients show what each layer's input depends on.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pysdnn.torch import matrices
from pysdnn.torch.batches import Batch, tensors_in
from pysdnn.torch.pruning.selection import Layer
from pysdnn.torch.pruning.tracing import observing


@torch.enable_grad()
def sole_readers(model: nn.Module, layers: Sequence[Layer], batch: Batch) -> dict[Layer, Layer]:
    """Return the one layer that reads a layer's outputs, where no channel mixes with another."""
    calls: list[tuple[Layer, Tensor, Tensor]] = []

    def cut(layer: Layer, module: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        calls.append((layer, x.clone(), y.detach().requires_grad_()))
        return calls[-1][2].clone()

    # Gradients pass through a depthwise convolution, as through an activation.
    with observing([it for it in layers if matrices.group_count(it.module) == 1], cut):
        ends = [(None, y) for y in tensors_in(batch.feed(model))]
    outputs, readers = [y for _, _, y in calls], defaultdict(list)
    for reader, x in [*ends, *((layer, x) for layer, x, _ in calls)]:
        if x.requires_grad and outputs:
            found = _gradients(x, torch.ones_like(x), outputs)
            for number in (n for n, gradient in enumerate(found) if gradient is not None):
                readers[number].append((reader, x))

    counts, pairs = Counter(layer for layer, _, _ in calls), {}
    for number, (writer, _, y) in enumerate(calls):
        if len(readers[number]) == 1:
            ((reader, x),) = readers[number]
            if reader and counts[writer] == counts[reader] == 1 and _match(writer, y, reader, x):
                pairs[writer] = reader
    return pairs


def _match(writer: Layer, y: Tensor, reader: Layer, x: Tensor) -> bool:
    """Say whether each channel of y reaches only its own in x, or its own run after a flatten."""
    channels, axis = writer.shape[0], matrices.channel_axis(reader.module)
    if x.shape[axis] % channels:
        return False
    numbers = torch.arange(channels, device=x.device)
    probe = torch.empty_like(x).normal_(generator=torch.Generator(x.device).manual_seed(0))
    probe = probe.movedim(axis, -1)
    # Two channels' numbers differ in some bit, so one of these halves parts any pair.
    for bit in range((channels - 1).bit_length()):
        for half in (numbers >> bit & 1 == 0, numbers >> bit & 1 == 1):
            chosen = probe * half.repeat_interleave(x.shape[axis] // channels)
            (gradient,) = _gradients(x, chosen.movedim(-1, axis), [y])
            if matrices.output_rows(writer.module, gradient)[:, ~half].any():
                return False
    return True


def _gradients(x: Tensor, probe: Tensor, outputs: list[Tensor]) -> tuple[Tensor, ...]:
    return torch.autograd.grad(x, outputs, probe, retain_graph=True, allow_unused=True)
