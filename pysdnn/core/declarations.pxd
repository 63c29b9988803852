# The private C headers, as Cython sees them.
from libc.stdint cimport int32_t, int64_t

cdef extern from "status.h":
    ctypedef enum sdnn_status:
        SDNN_OK
        SDNN_OUT_OF_MEMORY

cdef extern from "sparse.h":
    ctypedef struct sdnn_sparse:
        const int64_t *starts
        const int32_t *indices
        const float *values

cdef extern from "layer.h" nogil:
    ctypedef enum sdnn_activation:
        SDNN_IDENTITY
        SDNN_RELU
        SDNN_GELU
        SDNN_GELU_TANH
        SDNN_SILU
        SDNN_SIGMOID
        SDNN_TANH
        SDNN_SOFTMAX
        SDNN_LOG_SOFTMAX

    ctypedef enum sdnn_kind:
        SDNN_LINEAR

    ctypedef struct sdnn_shape:
        int rank
        int64_t sizes[3]

    ctypedef struct sdnn_panel:
        int depth
        int width

    ctypedef struct sdnn_layer_spec:
        sdnn_kind kind
        sdnn_shape input_shape
        sdnn_shape output_shape
        sdnn_sparse weight
        const float *bias
        sdnn_activation activation
        float cap

    ctypedef struct sdnn_layer:
        sdnn_shape input_shape
        sdnn_shape output_shape
        sdnn_activation activation
        float cap
        bint wide_inputs
        int64_t edges
        int64_t weight_count
        int64_t panel_count
        int64_t block_bytes
        sdnn_panel *panels
        int32_t *outputs

    int64_t sdnn_neurons(const sdnn_shape *shape)
    sdnn_status sdnn_layer_pack(const sdnn_layer_spec *spec, sdnn_layer **layer)
    void sdnn_layer_free(sdnn_layer *layer)
    void sdnn_layer_read_weight(const sdnn_layer *layer, int64_t *starts, int32_t *indices,
                                float *values)
    void sdnn_layer_read_bias(const sdnn_layer *layer, float *bias)

cdef extern from "interleave.h" nogil:
    ctypedef struct sdnn_device_layer:
        pass

    int64_t sdnn_interleave(const sdnn_layer *layer, int64_t offset,
                            sdnn_device_layer *description, void *block)

cdef extern from "network.h" nogil:
    enum: SDNN_MAX_CHECKPOINTS

    ctypedef struct sdnn_recycled_layer:
        bint in_place

    ctypedef struct sdnn_recycling:
        sdnn_recycled_layer *layers

    ctypedef struct sdnn_network:
        sdnn_recycling *recycling
        int64_t inputs
        int64_t outputs
        int64_t widest
        int64_t edges
        int64_t most_weights
        int checkpoint_count
        int64_t *checkpoints

    sdnn_status sdnn_network_create(const sdnn_layer **layers, int64_t layer_count,
                                    sdnn_network **network)
    void sdnn_network_free(sdnn_network *network)

cdef extern from "kernels/kernels.h" nogil:
    ctypedef struct sdnn_kernels:
        const char *name

    const sdnn_kernels *sdnn_supported_kernels(int rank)

cdef extern from "pool.h" nogil:
    enum: SDNN_MAX_THREADS
    int sdnn_default_threads()

cdef extern from "sparse_output.h" nogil:
    ctypedef struct sdnn_row_page:
        pass

    void sdnn_rows_write(const sdnn_row_page *pages, const int64_t *starts, int32_t *indices,
                         float *values)
    void sdnn_rows_free(sdnn_row_page *pages)

cdef extern from "engine.h" nogil:
    ctypedef bint c_bool "bool"

    ctypedef void (*sdnn_team)(void (*member)(void *), void *, unsigned, unsigned)

    ctypedef struct sdnn_request:
        int64_t samples
        sdnn_sparse sparse
        const float *dense
        int64_t sample_stride
        int64_t neuron_stride
        float *output
        int64_t *output_starts
        const sdnn_kernels *kernels
        int threads
        sdnn_team team
        c_bool (*keep_going)(void *context, double samples_done) noexcept nogil
        void *context

    ctypedef struct sdnn_outcome:
        int threads
        int64_t multiply_adds
        sdnn_row_page *rows

    sdnn_status sdnn_run(const sdnn_network *network, const sdnn_request *request,
                         sdnn_outcome *outcome)
