// Takes random convolutions and linear layers forwards and back as PyTorch's training does, and
// compares each result with plain loops. The numbers are small integers, so every sum is exact.
#include <math.h>

#include "check.h"
#include "cpu/network.h"
#include "train/trainable_layer.h"

enum { CASES = 40 };

typedef struct {
    sdnn_images images;
    int samples, taps, edges;
    int64_t x_count, y_count;
    int64_t *starts;
    int32_t *indices;
    float *x, *weights, *biases, *dy;
} problem;

typedef struct {
    float *y, *dx, *dw;
} results;

static float *integers(int64_t count) {
    float *values = NEW(float, count);
    for (int64_t i = 0; i < count; i++) values[i] = (float)(below(5) - 2);
    return values;
}

// Returns the outputs along a random axis.
static int random_axis(sdnn_window_axis *axis, int *dilation, int *length) {
    *axis = (sdnn_window_axis){1 + below(3), 1 + below(2) * below(3), below(3)};
    *dilation = 1 + below(2);
    int reach = (axis->size - 1) * *dilation + 1;
    *length = reach + below(2) * below(24);
    return (*length + 2 * axis->padding - reach) / axis->stride + 1;
}

static problem random_problem(bool convolves) {
    problem p = {{{{{1, 1, 0}, {1, 1, 0}}, {1 + below(20), 1, 1}, {1 + below(20), 1, 1}}, 1, 1},
                 .samples = 1 + below(convolves ? 4 : 200)};
    sdnn_geometry *g = &p.images.geometry;
    if (convolves) {
        g->out.height = random_axis(&g->window.rows, &p.images.row_dilation, &g->in.height);
        g->out.width = random_axis(&g->window.columns, &p.images.column_dilation, &g->in.width);
    }
    p.taps = g->in.channels * (int)sdnn_area(g->window);
    p.x_count = p.samples * g->in.channels * sdnn_positions(g->in);
    p.y_count = p.samples * g->out.channels * sdnn_positions(g->out);
    p.starts = NEW(int64_t, g->out.channels + 1);
    p.indices = NEW(int32_t, g->out.channels * p.taps);
    for (int o = 0, sharing = 1 << below(4); o < g->out.channels; p.starts[++o] = p.edges)
        for (int tap = 0; tap < p.taps; tap++)
            if ((tap * 7 + o / sharing * (tap + 1)) % 5 == 0) p.indices[p.edges++] = tap;
    p.x = integers(p.x_count), p.dy = integers(p.y_count);
    p.weights = integers(p.edges), p.biases = integers(g->out.channels);
    return p;
}

static results zeros_for(const problem *p) {
    return (results){NEW(float, p->y_count), NEW(float, p->x_count), NEW(float, p->edges)};
}

static void release(results r) { free(r.y), free(r.dx), free(r.dw); }

static results by_loops(const problem *p) {
    const sdnn_geometry *g = &p->images.geometry;
    sdnn_window_axis down = g->window.rows, along = g->window.columns;
    results r = zeros_for(p);
    for (int64_t at = 0; at < p->y_count; at++) {
        int64_t plane = at / sdnn_positions(g->out), filter = plane % g->out.channels;
        r.y[at] = p->biases[filter];
        for (int64_t e = p->starts[filter]; e < p->starts[filter + 1]; e++) {
            int64_t line = p->indices[e] / along.size;
            int64_t row = at / g->out.width % g->out.height * down.stride - down.padding +
                          line % down.size * p->images.row_dilation;
            int64_t column = at % g->out.width * along.stride - along.padding +
                             p->indices[e] % along.size * p->images.column_dilation;
            if (row < 0 || row >= g->in.height || column < 0 || column >= g->in.width) continue;
            int64_t channel = plane / g->out.channels * g->in.channels + line / down.size;
            int64_t input = (channel * g->in.height + row) * g->in.width + column;
            r.y[at] += p->weights[e] * p->x[input];
            r.dx[input] += p->weights[e] * p->dy[at];
            r.dw[e] += p->x[input] * p->dy[at];
        }
    }
    return r;
}

static sdnn_network *numbered_network(const problem *p) {
    int outputs = p->images.geometry.out.channels;
    float *numbers = NEW(float, p->edges), *zeros = NEW(float, outputs);
    for (uint32_t number = 1; number <= (uint32_t)p->edges; number++)
        memcpy(numbers + number - 1, &number, sizeof number);
    sdnn_layer_spec spec = {
        SDNN_LINEAR, .input_count = p->taps, outputs, {p->starts, p->indices, numbers},
        zeros,       SDNN_IDENTITY,          INFINITY};
    sdnn_layer *layer;
    sdnn_network *net;
    REQUIRE(sdnn_layer_pack(&spec, &layer) == SDNN_OK);
    REQUIRE(sdnn_make_network(&layer, NULL, 1, (int64_t[]){p->taps}, 1, &net) == SDNN_OK);
    sdnn_layer_free(layer);
    free(numbers), free(zeros);
    return net;
}

static void check_problem(const problem *p, bool convolves) {
    sdnn_network *net = numbered_network(p);
    sdnn_trainable_layer *layer;
    REQUIRE(sdnn_trainable_create(net->plan.steps, NULL, &layer) == SDNN_OK);
    results right = by_loops(p);
    for (int rank = 0; KERNELS_TO_CHECK(rank); rank++) {
        results r = zeros_for(p);
        for (int64_t at = 0; at < p->x_count; at++) r.dx[at] = NAN;
        sdnn_layer_call call = {convolves ? &p->images : NULL,
                                p->samples,
                                p->x,
                                p->weights,
                                p->biases,
                                r.y,
                                p->dy,
                                r.dx,
                                r.dw,
                                sdnn_supported_kernels(rank),
                                3,
                                NULL};
        REQUIRE(sdnn_trainable_forward(layer, &call) == SDNN_OK);
        REQUIRE(sdnn_trainable_backward(layer, &call) == SDNN_OK);
        REQUIRE(equal(r.y, right.y, p->y_count));
        REQUIRE(equal(r.dx, right.dx, p->x_count));
        REQUIRE(equal(r.dw, right.dw, p->edges));
        release(r);
    }
    release(right);
    sdnn_trainable_free(layer);
    sdnn_free(net);
}

void check_trainable(void) {
    for (case_number = 0; case_number < CASES; case_number++) {
        bool convolves = case_number % 4;
        problem p = random_problem(convolves);
        check_problem(&p, convolves);
        free(p.starts), free(p.indices), free(p.x), free(p.weights), free(p.biases), free(p.dy);
    }
}
