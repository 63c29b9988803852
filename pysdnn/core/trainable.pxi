# Owns a layer whose weights come with each call. Part of _sdnn.pyx.


@cython.final
cdef class TrainableLayer:
    """core/train/trainable_layer.h, for a network of one layer. Arrays are contiguous float32."""

    cdef sdnn_trainable_layer *layer
    cdef PackedNetwork network
    cdef PackedLayer transposed

    def __cinit__(self, PackedNetwork network not None, PackedLayer transposed):
        self.network, self.transposed = network, transposed
        cdef sdnn_layer *back = NULL if transposed is None else transposed.layer
        check(sdnn_trainable_create(network.planned.steps, back, &self.layer), "preparing a layer")

    def __dealloc__(self):
        sdnn_trainable_free(self.layer)

    cdef sdnn_layer_call call_with(self, x, weights, int threads, uintptr_t team) except *:
        cdef sdnn_layer_call call
        memset(&call, 0, sizeof(call))
        call.samples = len(x)
        call.x = sized(x, call.samples * self.network.planned.inputs)
        call.weights = sized(weights, self.network.planned.edges)
        call.kernels, call.threads, call.team = chosen_kernels(), threads, <sdnn_team>team
        return call

    def forward(self, x, weights, biases, y, int threads, uintptr_t team):
        """Write y. `biases` may be None."""
        cdef sdnn_layer_call call = self.call_with(x, weights, threads, team)
        cdef sdnn_status status
        call.biases = sized(biases, self.network.layers[0].outputs)
        call.y = sized(y, call.samples * self.network.planned.outputs)
        with nogil:
            status = sdnn_trainable_forward(self.layer, &call)
        check(status, "running a layer")

    def backward(self, x, weights, dy, dx, weight_gradients, int threads, uintptr_t team):
        """Write whichever of the last two arrays are not None."""
        cdef sdnn_layer_call call = self.call_with(x, weights, threads, team)
        cdef sdnn_status status
        call.dy = sized(dy, call.samples * self.network.planned.outputs)
        call.dx = sized(dx, call.samples * self.network.planned.inputs)
        call.weight_gradients = sized(weight_gradients, self.network.planned.edges)
        with nogil:
            status = sdnn_trainable_backward(self.layer, &call)
        check(status, "taking gradients back through a layer")


cdef float *sized(array, int64_t size) except? NULL:
    if array is not None and array.size != size:
        raise ValueError(f"the layer needs an array of {size} values, not of {array.size}")
    return <float *>address(array, FLOAT32)
