// One linear layer or convolution in another framework's training loop, which owns the weights.
//
// The layers given here are packed with numbers in place of weights: each holds the bits of a
// uint32_t, which counts its edge from 1. Padding has 0. So whatever order a layout puts them in,
// one pass fills a copy of it with a call's weights. Nothing changes after it is made, and any
// number of threads may share it.
#ifndef SDNN_TRAINABLE_LAYER_H
#define SDNN_TRAINABLE_LAYER_H

#include "base/threads.h"
#include "image_tiles.h"

typedef struct {
    const sdnn_images *images; // for a convolution, and otherwise NULL
    int64_t samples;
    const float *x;       // [samples][inputs], or images
    const float *weights; // [edges]

    const float *biases; // [outputs], or NULL
    float *y;            // [samples][outputs] or images, written forwards

    const float *dy;         // as y
    float *dx;               // as x, written backwards unless it is NULL
    float *weight_gradients; // as the weights, likewise

    const sdnn_kernels *kernels;
    int threads;    // at most; 0 for the default
    sdnn_team team; // NULL for the thread pool
} sdnn_layer_call;

typedef struct sdnn_trainable_layer sdnn_trainable_layer;

// The step is linear, with no activation. For a convolution its inputs are the taps. `transposed`,
// unless NULL, is its layer from outputs to inputs, which with one-output panels is the faster way
// back. Both must outlive the result.
sdnn_status sdnn_trainable_create(const sdnn_step *step, const sdnn_layer *transposed,
                                  sdnn_trainable_layer **layer);
void sdnn_trainable_free(sdnn_trainable_layer *layer);

// No result depends on the number of threads.
sdnn_status sdnn_trainable_forward(const sdnn_trainable_layer *layer, const sdnn_layer_call *call);
sdnn_status sdnn_trainable_backward(const sdnn_trainable_layer *layer, const sdnn_layer_call *call);

#endif
