// y = relu(x @ weight) for rows of `width` floats. A block takes a sample, and a thread an output.
extern "C" __global__ void dense_layer(const float *x, const float *weight, float *y, int width) {
    const float *sample = x + blockIdx.x * width;
    float sum = 0;
    for (int i = 0; i < width; i++) sum += sample[i] * weight[i * width + threadIdx.x];
    y[blockIdx.x * width + threadIdx.x] = sum > 0 ? sum : 0;
}
