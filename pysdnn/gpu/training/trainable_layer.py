"""One layer's passes on a GPU, for a framework that owns the memory, the stream and the weights.

Values and gradients are float[neurons][pitch], as in cuda/training.cuh, with zeros in the lanes
after the last sample. Arguments are device addresses.
"""

import math

import numpy as np

from pysdnn.core.plan import Step
from pysdnn.gpu import layer_kernels
from pysdnn.gpu.blob import Blob
from pysdnn.gpu.device import Device
from pysdnn.gpu.driver import Launch
from pysdnn.gpu.sizes import FLOAT_BYTES, VECTOR, round_up
from pysdnn.gpu.training import launch_shapes, tables

_IDENTITY = 0, math.inf  # an activation and a cap


class TrainableLayer:
    """Binds the kernels for a step with no activation.

    Attributes:
        blob: The bytes that every launch needs a copy of on the device, at the address `base`.
            They start with the parameters, as floats, which the caller fills in.
        weight_places: Where each edge's weight is among those, and its gradient in a partial sum.
        bias_places: Likewise for each output's bias.
    """

    def __init__(self, device: Device, step: Step) -> None:
        self._device, self._step, layer = device, step, step.layer
        panels, inputs, self.weight_places = layer.read_panels()
        self.bias_places = layer.weight_count + np.argsort(layer.output_order())
        self.parameter_count = layer.weight_count + layer.outputs
        self._biases = FLOAT_BYTES * layer.weight_count

        blob, convolves = Blob(np.zeros(self.parameter_count, np.float32)), step.kind.has_window
        listed = layer_kernels.taps_of(inputs, layer) if convolves else inputs
        self._panels = [blob.add(array) for array in (panels, listed, layer.output_order())]
        arrays = layer_kernels.Panels(*self._panels, 0, self._biases)  # type: ignore[call-arg]
        self._description = layer_kernels.describe(blob, step, arrays)
        slices = tables.slices(step, panels)
        self._slices, self._slice_count = blob.add(slices), len(slices)
        list_readers = tables.convolution_readers if convolves else tables.readers
        readers = list_readers(step, self.weight_places)
        self._readers, self._shared_channels = [*map(blob.add, readers)], readers[-1].shape[1]
        self.blob = blob.as_bytes()

    def forward(self, base: int, x: int, y: int, pitch: int, samples: int) -> Launch:
        """Write y."""
        layer, lanes = self._step.layer, round_up(samples, VECTOR)
        if self._step.kind.has_window:
            operands = layer_kernels.Operands(base + self._description, x, pitch, y, pitch, lanes)
            return layer_kernels.forward(
                self._device, self._step, operands, layer_kernels.Options()
            )
        panels, inputs, outputs = (base + at for at in self._panels)
        return self._device.kernel("train_forward").bind(
            *launch_shapes.of_pass(layer.panel_count, lanes),
            (
                *(panels, layer.panel_count, inputs, outputs, base, base + self._biases),
                *(*_IDENTITY, x, y, y, pitch, lanes),
            ),
        )

    def input_backward(
        self, base: int, x: int, dy: int, dx: int, pitch: int, samples: int
    ) -> Launch:
        """Write dx."""
        step, lanes = self._step, round_up(samples, VECTOR)
        readers = [base + at for at in self._readers]
        if step.kind.has_window:
            name, rows = launch_shapes.conv_input_backward(step, self._shared_channels)
            own = base + self._description, *readers
        else:
            name, rows = "input_backward", step.layer.inputs
            own = *readers, rows
        return self._device.kernel(name).bind(
            *launch_shapes.of_pass(rows, lanes),
            (*own, base, dy, *_IDENTITY, x, x, dx, False, pitch, lanes),
        )

    def partial_sums(self, samples: int) -> int:
        """Return the rows, of `parameter_count` floats, that `weight_backward` writes."""
        return tables.partial_sums(self._step, self._slice_count, round_up(samples, VECTOR))[0]

    def weight_backward(
        self, base: int, x: int, dy: int, sums: int, pitch: int, samples: int
    ) -> Launch:
        """Write the partial sums of the parameters' gradients."""
        step, count, lanes = self._step, self._slice_count, round_up(samples, VECTOR)
        rows, terms = tables.partial_sums(step, count, lanes)
        shape = launch_shapes.of_gradients(count, rows)
        slices, operands = (base + self._slices, count), (x, dy, sums, sums + self._biases)
        if step.kind.has_window:
            own = base + self._description, *slices, terms, *operands, self.parameter_count
            return self._device.kernel("conv_weight_backward").bind(*shape, (*own, pitch, lanes))
        arguments = *slices, *(base + at for at in self._panels), *operands, pitch, lanes
        return self._device.kernel("weight_backward").bind(*shape, arguments)
