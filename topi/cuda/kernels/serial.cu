// One thread per lane, strictly in order, with the state in registers: a recurrence, or a scan or
// reduction whose lanes are short or very many. Loads run one chunk ahead of the state.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  const Seat seat = seat_in(a, blockIdx.x);
  State state = {};
  if (seat.live) state = start(a, seat.at(0));

  Stage stage;
  stage.load(a, seat, 0);
  for (i64 base = 0; base < a.extent.length; base += CHUNK) {
    stage.deliver();
    if (base + CHUNK < a.extent.length) stage.load(a, seat, base + CHUNK);
    const int count = seat.live ? count_between(base, a.extent.length, CHUNK) : 0;
    stage.walk<true>(seat.at(base), count, false,
                     [&](const At& at, const Loads& in, int j, Stores& out, bool) {
                       emit(a, at, in, j, state, out);
                     });
    stage.store(a, seat, base);
  }
  if (seat.live) finish(a, seat.at(0), state);
}
