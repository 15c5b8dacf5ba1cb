// A map. A block takes a rectangle of rows by packs, then strides on by the size of the grid.
//
// Rectangles are as wide as the rows allow. For a transposing map they are narrow and tall, so that
// both the loads down a column and the stores along a row fill whole memory sectors.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  const int across_log2 = a.grid.across_log2;
  const i64 width = a.extent.inner, height = a.extent.outer * a.extent.length;
  for (i64 tile = blockIdx.x; tile < a.grid.groups * a.grid.tiles; tile += gridDim.x) {
    const i64 group = a.grid.groups == 1 ? 0 : tile / a.grid.tiles;
    const i64 row = group * (THREADS >> across_log2) + (threadIdx.x >> across_log2);
    const i64 pack = ((tile - group * a.grid.tiles) << across_log2) +
                     (threadIdx.x & ((1 << across_log2) - 1));
    const int count = count_between(pack * ITEMS, width, ITEMS);
    if (row >= height || count == 0) continue;

    const i64 outer = a.extent.outer == 1 ? 0 : row / a.extent.length;
    const At at = {outer, row - outer * a.extent.length, pack * ITEMS};
    Loads in = {};
    Stores out = {};
    State none;
    fetch(a, at, count, in);
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
      if (j < count) emit(a, at, in, j, none, out);
    }
    flush(a, at, count, out);
  }
}
