// A scan or reduction of lanes that are many or short: each warp takes its lanes from end to end.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  const i64 group = i64(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP;
  if (group >= a.grid.groups) return;
  const Seat seat = seat_in(a, group);
  const i64 length = a.extent.length;

  State state = {};
  if (seat.live) state = start(a, seat.at(0));
  if constexpr (!REDUCTION) {
    state = sweep(a, seat, 0, length, state, SEEDED);
  } else if (length) {
    const Span span = summarise(a, seat, 0, length);
    if (seat.live) advance(a, state, SEEDED, span);
  }
  if (seat.live && seat.step == 0) finish(a, seat.at(0), state);
}
