// Between memory, where neighbouring threads should touch neighbouring packs, and the work, where
// each thread should have a run of RUN consecutive elements. The packs change hands in shared
// memory, a chunk of every run at a time. How they travel has no bearing on any result.

// A pack's loads, and later its stores.
union Slot {
  Loads in;
  Stores out;
};

// One slot per thread is padding, which keeps the threads in different banks.
__device__ constexpr int fitting(int packs) {
  const bool fits = sizeof(Slot) * (packs + 1) * THREADS <= STAGE_BYTES;
  return packs == 1 || (fits && packs <= 16) ? packs : fitting(packs / 2);
}

constexpr int DEPTH = fitting(RUN / ITEMS);  // packs in a chunk
constexpr int CHUNK = DEPTH * ITEMS;
constexpr bool STAGED = DEPTH > 1;
constexpr bool EXCHANGED = STAGED && !COLUMNS;  // on an inner axis, own packs already coalesce

__shared__ Slot slots[STAGED ? THREADS : 1][STAGED ? DEPTH + 1 : 1];

// In what follows, `base` is where the chunk of step 0 begins.
struct Stage {
  Loads flying[DEPTH];
  Slot only;  // for loads too large to stage

  DEVICE Slot& slot(int thread, int k) { return STAGED ? slots[thread][k] : only; }

  // Whose pack this thread carries on each turn, and which.
  static DEVICE int owner(int turn) {
    return EXCHANGED ? turn * (THREADS / DEPTH) + threadIdx.x / DEPTH : threadIdx.x;
  }
  static DEVICE int pack(int turn) { return EXCHANGED ? threadIdx.x % DEPTH : turn; }

  // Calls `move(turn, at, count)` for each pack that this thread carries to or from memory.
  template <class Move>
  static DEVICE void carry(const Args& a, const Seat& seat, i64 base, Move move) {
    const int left = count_between(base, a.extent.length, THREADS * RUN);
    const auto turns = [&](bool whole) {
#pragma unroll
      for (int turn = 0; turn < DEPTH; ++turn) {
        const bool own_lane = !EXCHANGED || CHAINED;
        const int lane = own_lane ? seat.lane : owner(turn) >> seat.along_log2;
        const int step = EXCHANGED ? owner(turn) - (lane << seat.along_log2) : seat.step;
        const int offset = step * RUN + pack(turn) * ITEMS;
        const At at = {seat.outer + (lane - seat.lane), base + offset, seat.inner};
        if (whole || (offset < left && at.outer < a.extent.outer)) {
          move(turn, at, whole ? ITEMS : least(left - offset, ITEMS));
        }
      }
    };
    if (seat.all_live && left >= (RUN << seat.along_log2) - RUN + CHUNK) {
      turns(true);
    } else {
      turns(false);
    }
  }

  // Starts all the loads of a chunk.
  DEVICE void load(const Args& a, const Seat& seat, i64 base) {
#pragma unroll
    for (int turn = 0; turn < DEPTH; ++turn) flying[turn] = {};
    carry(a, seat, base, [&](int turn, const At& at, int count) {
      fetch(a, at, count, flying[turn]);
    });
  }

  // Hands the loads to their owners.
  DEVICE void deliver() {
#pragma unroll
    for (int turn = 0; turn < DEPTH; ++turn) slot(owner(turn), pack(turn)).in = flying[turn];
    if (EXCHANGED) __syncthreads();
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
  DEVICE void store(const Args& a, const Seat& seat, i64 base) {
    if (EXCHANGED) __syncthreads();
    carry(a, seat, base, [&](int turn, const At& at, int count) {
      flush(a, at, count, Stores(slot(owner(turn), pack(turn)).out));
    });
  }
};
