// One thread per row, strictly in order, with the state in registers: a recurrence, or a scan or
// reduction whose rows are short or very many. Loads run one chunk ahead of the state.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  const Placement me = placement_in(a, blockIdx.x);
  State state = {};
  if (me.live) state = start(a, me.at(0));

  BlockExchange block;
  block.load(a, me, 0);
  for (i64 base = 0; base < a.extent.length; base += CHUNK) {
    if (FINISHES && !__syncthreads_or(me.live && !is_finished(a, state))) break;
    block.deliver();
    if (base + CHUNK < a.extent.length) block.load(a, me, base + CHUNK);
    const int count = me.live ? count_between(base, a.extent.length, CHUNK) : 0;
    block.walk<true>(me.at(base), count, false,
                     [&](const At& at, const Loads& in, int j, Stores& out, bool) {
                       emit(a, at, in, j, state, out);
                     });
    block.store(a, me, base);
  }
  if (me.live) finish(a, me.at(0), state);
}
