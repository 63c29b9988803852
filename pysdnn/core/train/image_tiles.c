#include "image_tiles.h"

#include "base/sizes.h"
#include "cpu/tensors/window_loads.h"

enum { TILE = SDNN_TRAINING_TILE };

bool sdnn_start_image_tiles(sdnn_image_tiles *self, int64_t tiles) {
    const sdnn_images *images = self->images;
    int64_t area = sdnn_area(images->geometry.window), bytes = 0;
    sdnn_reserve(&bytes, tiles, sizeof(sdnn_window_loads));
    int64_t places_at = sdnn_reserve(&bytes, area, sizeof(sdnn_window_place));
    int64_t loads_at = sdnn_reserve(&bytes, tiles * TILE * area, sizeof(sdnn_window_load));
    char *memory = sdnn_allocate(bytes, 1);
    if (!(self->lists = (void *)memory)) return false;

    self->places = (void *)(memory + places_at);
    for (int place = 0, columns = images->geometry.window.columns.size; place < area; place++)
        self->places[place] = (sdnn_window_place){place / columns * images->row_dilation,
                                                  place % columns * images->column_dilation};
    sdnn_window_load *loads = (void *)(memory + loads_at);
    for (int64_t slot = 0; slot < tiles; slot++)
        self->lists[slot].loads = loads + slot * TILE * area;
    return true;
}

static sdnn_view view_of(sdnn_image image) {
    int64_t plane = sdnn_positions(image);
    return (sdnn_view){.sizes = {0, image.channels, image.height, image.width},
                       .strides = {image.channels * plane, plane, image.width, 1}};
}

void sdnn_find_windows(const sdnn_image_tiles *self, int64_t slot, int64_t first, int count) {
    const sdnn_geometry *geometry = &self->images->geometry;
    sdnn_unfolded_layer unfolded = {.layer.window = geometry->window,
                                    .place_count = (int)sdnn_area(geometry->window),
                                    .places = self->places};
    sdnn_view x = view_of(geometry->in), y = view_of(geometry->out);
    sdnn_list_window_loads(&unfolded, &x, &y, first, count, self->kernels->lanes,
                           &self->lists[slot]);
}

void sdnn_unfold_windows(const sdnn_image_tiles *self, int64_t slot, const float *x,
                         sdnn_tile *tile) {
    self->lists[slot].image = x;
    self->kernels->tensors->unfold(&self->lists[slot], self->images->geometry.in.channels, tile);
}

void sdnn_fold_windows(const sdnn_image_tiles *self, int64_t slot, const float *tile,
                       int first_channel, int end_channel, float *dx) {
    const sdnn_window_loads *list = &self->lists[slot];
    self->kernels->training->fold(list, end_channel - first_channel,
                                  tile + (int64_t)first_channel * list->place_count * TILE,
                                  dx + first_channel * list->channel_stride);
}

void sdnn_copy_outputs(const sdnn_image_tiles *self, bool to_images, const sdnn_tile *tile,
                       int64_t first, float *y) {
    sdnn_image out = self->images->geometry.out;
    int64_t plane = sdnn_positions(out);
    for (int64_t lane = 0, run; lane < tile->count; lane += run) {
        int64_t image = (first + lane) / plane, position = (first + lane) % plane;
        sdnn_matrix in_tile = {tile->values + lane, tile->stride, 1};
        sdnn_matrix in_image = {y + image * out.channels * plane + position, plane, 1};
        run = sdnn_min(tile->count - lane, plane - position);
        self->kernels->tensors->copy(to_images ? in_image : in_tile, to_images ? in_tile : in_image,
                                     out.channels, run);
    }
}
