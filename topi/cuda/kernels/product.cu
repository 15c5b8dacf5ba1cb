// A tiled product: see topi/gpu/products.py. If its terms are split among blocks, a second launch
// with no `tiles` combines their totals.

extern "C" __global__ void __launch_bounds__(THREADS, 2) kernel(const Args a) {
  product(a, blockIdx.x, threadIdx.x, a.grid.tile_size, a.grid.tiles == 0);
}
