// Moves a trainable convolution's values between images and tiles, whose lanes are consecutive
// output positions. With a row for each tap, the convolution is a linear layer at any batch size.
#ifndef SDNN_IMAGE_TILES_H
#define SDNN_IMAGE_TILES_H

#include "cpu/kernels/kernels.h"
#include "pack/unfolded_layer.h"

// Images are contiguous, as [samples][channels][height][width].
typedef struct {
    sdnn_geometry geometry; // the window's size counts its taps, and not a dilation's gaps
    int row_dilation, column_dilation;
} sdnn_images;

typedef struct {
    const sdnn_kernels *kernels;
    const sdnn_images *images;
    sdnn_window_place *places;
    sdnn_window_loads *lists; // one for each tile in memory
} sdnn_image_tiles;

// Makes room for so many tiles. Release `lists` with free(). Returns false when memory runs out.
bool sdnn_start_image_tiles(sdnn_image_tiles *self, int64_t tiles);

// Lists where a tile's windows lie. It has `count` positions from `first` on.
void sdnn_find_windows(const sdnn_image_tiles *self, int64_t slot, int64_t first, int count);

// The first fills the slot's tile from x. The second adds a range of its channels to dx.
void sdnn_unfold_windows(const sdnn_image_tiles *self, int64_t slot, const float *x,
                         sdnn_tile *tile);
void sdnn_fold_windows(const sdnn_image_tiles *self, int64_t slot, const float *tile,
                       int first_channel, int end_channel, float *dx);

// Copies a tile with a row for each filter to the output images, or from them.
void sdnn_copy_outputs(const sdnn_image_tiles *self, bool to_images, const sdnn_tile *tile,
                       int64_t first, float *y);

#endif
