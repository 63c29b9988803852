// Runs a layer's parts on one tile: alone, or with the pool when there are too few tiles to share.
#include "float_mode.h"
#include "job.h"
#include "pool.h"

enum { MIN_WORK_A_THREAD = 1 << 15 }; // weights times vectors: about ten microseconds

typedef struct {
    sdnn_job *job;
    const sdnn_layer *layer;
    const sdnn_layout *layout;
    const sdnn_tile *x;
    float *y;
    int64_t weights_a_part;
    int workers;
} layer_pass;

static bool run_part(const layer_pass *pass, int worker, int64_t part) {
    pass->job->kernels->part_forward(pass->layer, pass->layout, part, pass->x, pass->y);
    return sdnn_job_continues(pass->job, worker, pass->weights_a_part);
}

static int64_t first_part(const layer_pass *pass, int worker) {
    return pass->layout->part_count * worker / pass->workers;
}

// A worker starts on its own share, whose weights its cache may still hold, then helps the others.
static void run_shares(void *context, int worker) {
    const layer_pass *pass = context;
    sdnn_float_mode callers_mode = sdnn_enter_exact_mode();
    for (int turn = 0; turn < pass->workers; turn++) {
        int owner = (worker + turn) % pass->workers;
        _Atomic int64_t *next = &pass->job->tallies[owner].next_part;
        int64_t part, end = first_part(pass, owner + 1);
        while ((part = atomic_fetch_add_explicit(next, 1, memory_order_relaxed)) < end)
            if (!run_part(pass, worker, part)) break;
    }
    sdnn_restore_mode(callers_mode);
}

static void poll_job(void *pass) { sdnn_job_poll(((layer_pass *)pass)->job); }

int64_t sdnn_threads_for_layer(const sdnn_job *job, int64_t weights) {
    return weights * (job->stride / job->kernels->lanes) / MIN_WORK_A_THREAD;
}

bool sdnn_layer_forward(sdnn_job *job, int worker, const sdnn_layer *layer, const sdnn_tile *x,
                        float *y) {
    const sdnn_layout *layout = sdnn_layer_layout(layer, job->kernels->layout);
    if (!layout) return sdnn_job_fail(job, SDNN_OUT_OF_MEMORY);
    int64_t weights = layer->weight_count + sdnn_neurons(&layer->output_shape);
    int64_t workers = job->share_layers ? sdnn_threads_for_layer(job, weights) : 1;
    workers = sdnn_min(workers, sdnn_min(job->workers, layout->part_count));
    layer_pass pass = {job, layer, layout, x, y, weights / layout->part_count, (int)workers};

    if (workers <= 1) {
        for (int64_t part = 0; part < layout->part_count; part++)
            if (!run_part(&pass, worker, part)) return false;
        return true;
    }
    for (int w = 0; w < workers; w++)
        atomic_store_explicit(&job->tallies[w].next_part, first_part(&pass, w),
                              memory_order_relaxed);
    sdnn_pool_run(&(sdnn_task){run_shares, poll_job, &pass, job->request->team}, pass.workers);
    return sdnn_job_continues(job, worker, 0);
}
