// Which row a thread works on, and its rank among the threads that share that row. A block takes a
// group of rows. A thread's index is (other rows, rank, neighbouring rows), the last varying
// fastest, so that a scan along an inner axis coalesces with no transpose.

struct Placement {
  i64 outer, inner;
  bool live;      // whether the row exists
  bool all_live;  // whether all of the block's do
  int row;        // within the block
  int rank;
  int across_log2, along_log2;

  DEVICE At at(i64 length) const { return {outer, length, inner}; }
  DEVICE bool between(int first, int limit) const { return live && first <= rank && rank < limit; }
};

DEVICE Placement placement_in(const Args& a, i64 group) {
  const int thread = threadIdx.x;
  Placement me;
  me.across_log2 = COLUMNS ? a.grid.across_log2 : 0;
  me.along_log2 = SERIAL ? 0 : CHAINED ? THREADS_LOG2 - me.across_log2 : a.grid.along_log2;
  me.rank = (thread >> me.across_log2) & ((1 << me.along_log2) - 1);
  const int others = CHAINED ? 0 : thread >> (me.across_log2 + me.along_log2);
  me.row = (others << me.across_log2) + (thread & ((1 << me.across_log2) - 1));
  const int rows = THREADS >> me.along_log2;
  const i64 row = group * rows + me.row, all = a.extent.outer * a.extent.inner;
  me.live = row < all;
  me.all_live = (group + 1) * rows <= all;
  me.outer = COLUMNS ? row / a.extent.inner : row;
  me.inner = COLUMNS ? row - me.outer * a.extent.inner : 0;
  return me;
}
