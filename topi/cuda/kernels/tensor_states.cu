// A loop with a tensor state. A team of threads, which is the block or else one thread, takes one
// series after another. The generated `series` has its passes. Each team has a slot of the scratch
// memory, for the buffers that fit in neither registers nor shared memory.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  constexpr int TEAMS = THREADS / TEAM;
  const i64 slots = i64(gridDim.x) * TEAMS, slot = i64(blockIdx.x) * TEAMS + threadIdx.x / TEAM;
#pragma unroll 1
  for (i64 row = slot; row < a.extent.outer * a.extent.inner; row += slots) {
    const i64 outer = row / a.extent.inner;
    series(a, outer, row - outer * a.extent.inner, threadIdx.x % TEAM, slot, slots);
  }
}
