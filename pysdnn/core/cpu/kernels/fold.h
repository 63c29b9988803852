// The reverse of unfold.h: adds a training tile of taps' gradients to the images that they came
// from, by the same list. Each value takes a load and a store, and most straddle cache lines.
//
// Neighbouring places overlap in memory, and a load stalls on an overlapping store just before it.
// So each place goes through all the channels before the next.

KERNEL void fold(const sdnn_window_loads *list, int channels, const float *tile, float *images) {
    int64_t plane = list->channel_stride, rows = (int64_t)list->place_count * TRAINING_TILE;
    int bits_a_lane = list->spacing == 2 ? 2 : 1;
    for (const sdnn_window_load *next = list->loads; next < list->loads + list->count; next++) {
        sdnn_window_load load = *next;
        const float *from = tile + (int64_t)load.place * TRAINING_TILE;
        tile += load.ends_vector * LANES;
        if (!load.mask) continue;

        // Masked stores are slow on some CPUs. Within one plane, the other lanes can add zero.
        if (list->spacing == 1 && load.offset >= 0 && load.offset % plane + LANES <= plane) {
            ROLLED_FOR (int c = 0; c < channels; c++) {
                float *to = images + c * plane + load.offset;
                vec_store(to, vec_load(to) + vec_load_lanes(from + c * rows, load.mask));
            }
            continue;
        }
        for (uint32_t left = load.mask; left; left &= left - 1) {
            int lane = __builtin_ctz(left) / bits_a_lane;
            float *to = images + (load.offset + lane * list->spacing);
            ROLLED_FOR (int c = 0; c < channels; c++) to[c * plane] += from[c * rows + lane];
        }
    }
}
