// A tiled product: see topi/gpu/products.py. If its terms are split among blocks, a second launch
// with no `tiles` combines their totals.

extern "C" __global__ void __launch_bounds__(THREADS, 2) kernel(const Args a) {
  if (!SPLIT || a.grid.tiles) {
    tile(a, blockIdx.x, threadIdx.x, a.grid.tile_size);
  } else {
    finish(a, blockIdx.x, threadIdx.x, a.grid.tile_size);
  }
}
