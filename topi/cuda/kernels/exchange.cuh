// Loads and stores through shared memory, as CUB's BLOCK_LOAD_TRANSPOSE does. Memory is accessed
// striped, with neighbouring threads on neighbouring packs. Work is blocked: each thread has a run
// of RUN consecutive elements, and takes a chunk of it at a time. No result depends on this.

// A pack's loads, and later its stores.
union Slot {
  Loads in;
  Stores out;
};

// One slot per thread is padding, which keeps the threads in different banks.
__device__ constexpr int fitting(int packs) {
  const bool fits = sizeof(Slot) * (packs + 1) * THREADS <= EXCHANGE_BYTES;
  const bool stays_in_registers = sizeof(Loads) * packs <= 384;
  return packs == 1 || (fits && stays_in_registers && packs <= 16) ? packs : fitting(packs / 2);
}

constexpr int DEPTH = fitting(RUN / ITEMS);  // packs in a chunk
constexpr int CHUNK = DEPTH * ITEMS;
constexpr bool IN_SHARED = DEPTH > 1;
constexpr bool TRANSPOSED = IN_SHARED && !COLUMNS;  // on an inner axis, own packs already coalesce

__shared__ Slot slots[IN_SHARED ? THREADS : 1][IN_SHARED ? DEPTH + 1 : 1];

// In what follows, `base` is where the chunk of rank 0 begins.
struct BlockExchange {
  Loads pending[DEPTH];
  Slot only;  // for loads too large for shared memory

  DEVICE Slot& slot(int thread, int k) { return IN_SHARED ? slots[thread][k] : only; }

  // Whose pack this thread carries on each turn, and which.
  static DEVICE int owner(int turn) {
    return TRANSPOSED ? turn * (THREADS / DEPTH) + threadIdx.x / DEPTH : threadIdx.x;
  }
  static DEVICE int pack(int turn) { return TRANSPOSED ? threadIdx.x % DEPTH : turn; }

  // Calls `move(turn, at, count)` for each pack that this thread carries to or from memory.
  template <class Move>
  static DEVICE void each_pack(const Args& a, const Placement& me, i64 base, Move move) {
    const int left = count_between(base, a.extent.length, THREADS * RUN);
    const auto turns = [&](bool whole) {
#pragma unroll
      for (int turn = 0; turn < DEPTH; ++turn) {
        const bool own_row = !TRANSPOSED || CHAINED;
        const int row = own_row ? me.row : owner(turn) >> me.along_log2;
        const int rank = TRANSPOSED ? owner(turn) - (row << me.along_log2) : me.rank;
        const int offset = rank * RUN + pack(turn) * ITEMS;
        const At at = {me.outer + (row - me.row), base + offset, me.inner};
        if (whole || (offset < left && at.outer < a.extent.outer)) {
          move(turn, at, whole ? ITEMS : least(left - offset, ITEMS));
        }
      }
    };
    if (me.all_live && left >= (RUN << me.along_log2) - RUN + CHUNK) {
      turns(true);
    } else {
      turns(false);
    }
  }

  // Starts all the loads of a chunk.
  DEVICE void load(const Args& a, const Placement& me, i64 base) {
#pragma unroll
    for (int turn = 0; turn < DEPTH; ++turn) pending[turn] = {};
    each_pack(a, me, base, [&](int turn, const At& at, int count) {
      fetch(a, at, count, pending[turn]);
    });
  }

  // Hands the loads to their owners.
  DEVICE void deliver() {
#pragma unroll
    for (int turn = 0; turn < DEPTH; ++turn) slot(owner(turn), pack(turn)).in = pending[turn];
    if (TRANSPOSED) __syncthreads();
  }

  // Calls `visit(at, in, j, out, first)` for this thread's `count` elements from `at`, in order.
  // `first` is true for the first of them if `starts`.
  template <bool STORES, class Visit>
  DEVICE void walk(At at, int count, bool starts, Visit visit) {
#pragma unroll UNROLL
    for (int k = 0; k < DEPTH; ++k, at.length += ITEMS, count -= ITEMS, starts = false) {
      if (count <= 0) break;
      Slot& mine = slot(threadIdx.x, k);
      const Loads in = mine.in;
      Stores out = {};
      if (count >= ITEMS && !starts) {
#pragma unroll
        for (int j = 0; j < ITEMS; ++j) visit(at, in, j, out, false);
      } else {
#pragma unroll
        for (int j = 0; j < ITEMS; ++j) {
          if (j < count) visit(at, in, j, out, starts && j == 0);
        }
      }
      if (STORES) mine.out = out;
    }
  }

  // Makes the stores that a walk has left, after which the slots are free.
  DEVICE void store(const Args& a, const Placement& me, i64 base) {
    if (TRANSPOSED) __syncthreads();
    each_pack(a, me, base, [&](int turn, const At& at, int count) {
      flush(a, at, count, Stores(slot(owner(turn), pack(turn)).out));
    });
  }
};
