#include "network.h"

#include "sizes.h"

enum { MIN_RECYCLED_NEURONS = 2048 }; // from here, two full tiles crowd a 1 MB L2

// A sample may go once every remaining layer maps zero to zero. With gaps that grow with the depth,
// one that dies is carried at most a third further, and a deep network is checked a few dozen
// times.
static void place_checkpoints(sdnn_network *network) {
    int64_t first = network->layer_count;
    while (first > 1 && network->layers[first - 1]->keeps_zero) first--;
    int count = 0;
    for (int64_t layer = first; layer < network->layer_count && count < SDNN_MAX_CHECKPOINTS;) {
        network->checkpoints[count++] = layer;
        layer += sdnn_max(1, (layer - first + 1) / 3);
    }
    network->checkpoints[count] = network->layer_count;
    network->checkpoint_count = count;
}

sdnn_status sdnn_network_create(const sdnn_layer *const *layers, int64_t layer_count,
                                sdnn_network **created) {
    for (int64_t l = 1; l < layer_count; l++)
        if (sdnn_neurons(&layers[l - 1]->output_shape) != sdnn_neurons(&layers[l]->input_shape))
            return SDNN_SHAPE_MISMATCH;
    sdnn_network *network = calloc(1, sizeof *network + (size_t)layer_count * sizeof *layers);
    if (!network) return SDNN_OUT_OF_MEMORY;

    network->layer_count = layer_count;
    network->inputs = network->widest = sdnn_neurons(&layers[0]->input_shape);
    for (int64_t l = 0; l < layer_count; l++) {
        network->layers[l] = layers[l];
        network->outputs = sdnn_neurons(&layers[l]->output_shape);
        network->widest = sdnn_max(network->widest, network->outputs);
        network->most_weights = sdnn_max(network->most_weights, layers[l]->weight_count);
        network->edges += layers[l]->edges;
    }
    place_checkpoints(network);
    // With fewer edges than rows, the plan would outweigh the network.
    if (layer_count > 1 && network->widest >= MIN_RECYCLED_NEURONS &&
        network->edges >= network->widest &&
        sdnn_plan_recycling(layers, layer_count, network->widest, &network->recycling) != SDNN_OK) {
        free(network);
        return SDNN_OUT_OF_MEMORY;
    }
    *created = network;
    return SDNN_OK;
}

void sdnn_network_free(sdnn_network *network) {
    if (network) sdnn_recycling_free(network->recycling);
    free(network);
}
