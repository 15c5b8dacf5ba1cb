// A loop with a tensor state, or a chain of kernels over rows. A team of threads takes each series,
// and the generated `series` has its passes. If some buffers fit in neither registers nor shared
// memory, each team has a slot of the scratch memory, and takes one series after another.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  constexpr u32 TEAMS = TEAM < THREADS ? THREADS / TEAM : 1, BLOCKS = TEAM * TEAMS / THREADS;
  const u32 rank = blockIdx.x % BLOCKS * THREADS + threadIdx.x % TEAM;
  const i64 slot = i64(blockIdx.x / BLOCKS) * TEAMS + (TEAMS > 1 ? threadIdx.x / TEAM : 0);
  const i64 slots = i64(gridDim.x) * TEAMS, rows = a.extent.outer * a.extent.inner;
  i64 row = slot;
#pragma unroll 1
  do {
    const i64 outer = a.extent.inner == 1 ? row : row / a.extent.inner;
    series(a, outer, row - outer * a.extent.inner, rank, threadIdx.x, row < rows, slot, slots);
  } while (SCRATCH && (row += slots) < rows);
}
