// Where a thread sits. A block works on a group of lanes, and the threads that share a lane are its
// steps. A thread's index is (other lanes, step, neighbouring lanes), the last varying fastest, so
// that a scan along an inner axis coalesces with no transpose.

struct Seat {
  i64 outer, inner;
  bool live;      // whether the lane exists
  bool all_live;  // whether all of the block's do
  int lane;       // within the block
  int step;
  int across_log2, along_log2;

  DEVICE At at(i64 length) const { return {outer, length, inner}; }
  DEVICE bool between(int first, int limit) const { return live && first <= step && step < limit; }
};

DEVICE Seat seat_in(const Args& a, i64 group) {
  const int thread = threadIdx.x;
  Seat seat;
  seat.across_log2 = COLUMNS ? a.grid.across_log2 : 0;
  seat.along_log2 = SERIAL ? 0 : CHAINED ? THREADS_LOG2 - seat.across_log2 : a.grid.along_log2;
  seat.step = (thread >> seat.across_log2) & ((1 << seat.along_log2) - 1);
  const int others = CHAINED ? 0 : thread >> (seat.across_log2 + seat.along_log2);
  seat.lane = (others << seat.across_log2) + (thread & ((1 << seat.across_log2) - 1));
  const int lanes = THREADS >> seat.along_log2;
  const i64 lane = group * lanes + seat.lane, all = a.extent.outer * a.extent.inner;
  seat.live = lane < all;
  seat.all_live = (group + 1) * lanes <= all;
  seat.outer = COLUMNS ? lane / a.extent.inner : lane;
  seat.inner = COLUMNS ? lane - seat.outer * a.extent.inner : 0;
  return seat;
}
