// A recurrence: one thread per lane, strictly in order, with the state in registers.
//
// Loads do not depend on the state, so they run BATCH packs ahead of it.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  const i64 lane = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (lane >= a.extent.outer * a.extent.inner) return;
  const i64 outer = lane / a.extent.inner, inner = lane - outer * a.extent.inner;
  const i64 length = a.extent.length;

  State state = start(a, {outer, 0, inner});
  Loads ahead[BATCH] = {};
  for (i64 base = -BATCH * ITEMS; base < length; base += BATCH * ITEMS) {
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      const At at = {outer, base + b * ITEMS, inner};
      const i64 next = at.length + BATCH * ITEMS;
      const Loads in = ahead[b];
      ahead[b] = {};
      fetch(a, {outer, next, inner}, count_between(next, length, ITEMS), ahead[b]);

      const int count = base < 0 ? 0 : count_between(at.length, length, ITEMS);
      Stores out = {};
#pragma unroll
      for (int j = 0; j < ITEMS; ++j) {
        if (j < count) emit(a, at, in, j, state, out);
      }
      flush(a, at, in, out);
    }
  }
  finish(a, {outer, 0, inner}, state);
}
