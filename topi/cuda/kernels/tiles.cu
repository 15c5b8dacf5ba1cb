// A single-pass scan or reduction of lanes that are few and long. A block takes one tile of a group
// of lanes, and each of its warps one strip of that tile.
//
// The warps summarise their strips, the block looks back for its carry, and the warps scan their
// strips, which they now find in the cache. Scratch memory, all zero at the launch, holds a
// counter and then a slot per tile and lane.

constexpr int WARPS = THREADS / WARP;

__shared__ u32 ticket;
__shared__ int nearest[WARP];
__shared__ Span spans[COLUMNS ? THREADS : WARPS];
__shared__ Span window[COLUMNS ? THREADS : WINDOW];
__shared__ State carries[COLUMNS ? THREADS + WARP : WARPS + 1];

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  // Tiles go out in the order in which blocks begin, so none waits for a block that has not.
  const bool chained = a.grid.tiles > 1;
  if (threadIdx.x == 0) ticket = chained ? atomicAdd(reinterpret_cast<u32*>(a.scratch), 1u) : blockIdx.x;
  if (threadIdx.x < WARP) nearest[threadIdx.x] = WINDOW;
  __syncthreads();
  const i64 tile = ticket / u32(a.grid.groups);
  const Seat seat = seat_in(a, ticket % u32(a.grid.groups));
  const int warp = threadIdx.x / WARP, lane = seat.first;
  u64* slot = a.scratch + HEADER_WORDS + (i64(ticket) * seat.across + lane) * SLOT_WORDS;

  const i64 length = a.extent.length, begin = (tile * WARPS + warp) * a.grid.strip;
  const i64 end = begin + a.grid.strip < length ? begin + a.grid.strip : length;
  const bool busy = seat.live && begin < end, speaks = busy && seat.step == 0;
  const bool last_tile = tile == a.grid.tiles - 1;
  const bool lead = speaks && (warp == WARPS - 1 || end == length);

  Span own = {};
  if (begin < end) own = summarise(a, seat, begin, end);
  if (speaks) spans[warp * seat.across + lane] = own;
  __syncthreads();

  // The spans of the earlier strips, and of those with this one.
  Span before = {};
  for (int k = 0; busy && k < warp; ++k) {
    before = k ? join(a, before, spans[k * seat.across + lane]) : spans[lane];
  }
  const Span through = lead && warp ? join(a, before, own) : own;

  State carry = {};
  if (tile > 0) {
    if (lead && !last_tile) publish(slot, AGGREGATE, through);
    const i64 pitch = a.grid.groups * seat.across * SLOT_WORDS;
    carry = look_back(a, seat, lead, tile, slot, pitch, window, nearest);
  } else if (lead) {
    carry = start(a, seat.at(0));
  }
  const bool carried = SEEDED || tile > 0;
  bool skipped = true;
  if (lead) {
    carries[lane] = carry;
    skipped = advance(a, carry, carried, through);
    if (skipped && !last_tile) publish_prefix(slot, carry);
    if (REDUCTION && last_tile) finish(a, seat.at(0), carry);
  }

  if constexpr (!REDUCTION) {
    __syncthreads();
    if (busy) carry = carries[lane];
    const bool right = !(busy && warp) || advance(a, carry, carried, before);

    // Where a product cannot be regrouped, the warps take turns and hand the carry on.
    const bool in_turn = PRODUCTS && __syncthreads_or(!(right && skipped));
    for (int turn = 0; turn < (in_turn ? WARPS : 1); ++turn) {
      if (begin < end && (!in_turn || turn == warp)) {
        if (in_turn && busy) carry = carries[warp * seat.across + lane];
        carry = sweep(a, seat, begin, end, carry, carried || warp);
        if (in_turn && speaks) carries[(warp + 1) * seat.across + lane] = carry;
      }
      if (in_turn) __syncthreads();
    }
    if (!skipped && !last_tile) publish_prefix(slot, carry);
    if (lead && last_tile) finish(a, seat.at(0), carry);
  }
}
