# Owns a layer whose weights come with each call. Part of _sdnn.pyx.


@cython.final
cdef class TrainableLayer:
    """core/train/trainable_layer.h, for a network of one linear layer.

    Arrays are contiguous float32. `window` is None, or for images the size, stride and padding of
    the rows, those of the columns, and the two dilations.
    """

    cdef sdnn_trainable_layer *layer
    cdef PackedNetwork network
    cdef PackedLayer transposed

    def __cinit__(self, PackedNetwork network not None, PackedLayer transposed):
        self.network, self.transposed = network, transposed
        cdef sdnn_layer *back = NULL if transposed is None else transposed.layer
        check(sdnn_trainable_create(network.planned.steps, back, &self.layer), "preparing a layer")

    def __dealloc__(self):
        sdnn_trainable_free(self.layer)

    def forward(self, x, weights, biases, y, window, int threads, uintptr_t team):
        """Write y. `biases` may be None."""
        cdef sdnn_images images
        cdef sdnn_layer_call call = self.call_with(x, weights, y, window, &images, threads, team)
        cdef sdnn_status status
        call.biases, call.y = sized(biases, y.shape[1]), sized(y, y.size)
        with nogil:
            status = sdnn_trainable_forward(self.layer, &call)
        check(status, "running a layer")

    def backward(self, x, weights, dy, dx, weight_gradients, window, int threads, uintptr_t team):
        """Write whichever of `dx` and `weight_gradients` are not None."""
        cdef sdnn_images images
        cdef sdnn_layer_call call = self.call_with(x, weights, dy, window, &images, threads, team)
        cdef sdnn_status status
        call.dy, call.dx = sized(dy, dy.size), sized(dx, x.size)
        call.weight_gradients = sized(weight_gradients, weights.size)
        with nogil:
            status = sdnn_trainable_backward(self.layer, &call)
        check(status, "taking gradients back through a layer")

    cdef sdnn_layer_call call_with(
        self, x, weights, y, window, sdnn_images *images, int threads, uintptr_t team
    ) except *:
        cdef sdnn_layer_call call
        memset(&call, 0, sizeof(call))
        cdef int axes = 2 if window is None else 4
        cdef int64_t taps = x.shape[1] * (1 if window is None else window[0] * window[3])
        cdef const sdnn_plan *plan = self.network.planned
        if [x.ndim, y.ndim, len(y), taps, y.shape[1]] != [
            axes, axes, len(x), plan.inputs, plan.outputs
        ]:
            raise ValueError(f"the layer cannot take {x.shape} to {y.shape}")
        if window is not None:
            images.geometry.window.rows = sdnn_window_axis(window[0], window[1], window[2])
            images.geometry.window.columns = sdnn_window_axis(window[3], window[4], window[5])
            images.row_dilation, images.column_dilation = window[6], window[7]
            images.geometry.input = sdnn_image(x.shape[1], x.shape[2], x.shape[3])
            images.geometry.output = sdnn_image(y.shape[1], y.shape[2], y.shape[3])
            call.images = images
        call.samples, call.x = len(x), sized(x, x.size)
        call.weights = sized(weights, self.network.planned.edges)
        call.kernels, call.threads, call.team = chosen_kernels(), threads, <sdnn_team>team
        return call


cdef float *sized(array, int64_t size) except? NULL:
    if array is not None and array.size != size:
        raise ValueError(f"the layer needs an array of {size} values, not of {array.size}")
    return <float *>address(array, FLOAT32)
