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
constexpr bool EXCHANGED = STAGED && !(SERIAL && COLUMNS);  // else each thread moves its own packs

__shared__ Slot slots[STAGED ? THREADS : 1][STAGED ? DEPTH + 1 : 1];

// A pack that this thread carries to or from memory, for the thread `owner`.
struct Errand {
  At at;
  int count, owner, pack;
};

// In what follows, `base` is where the chunk of step 0 begins.
struct Stage {
  Loads flying[DEPTH];
  Slot only;  // for loads too large to stage

  DEVICE Slot& slot(int owner, int pack) { return STAGED ? slots[owner][pack] : only; }

  static DEVICE Errand errand(const Args& a, const Seat& seat, i64 base, int turn) {
    const u32 place = COLUMNS ? (turn << seat.along_log2) + seat.step : turn * THREADS + threadIdx.x;
    const int run = place / DEPTH, pack = place % DEPTH;
    const int step = COLUMNS ? run : run & ((1 << seat.along_log2) - 1);
    const int owner = COLUMNS ? threadIdx.x + (step - seat.step) * (1 << seat.across_log2) : run;
    const i64 outer = COLUMNS || CHAINED ? seat.outer
                                         : seat.outer - seat.lane + (run >> seat.along_log2);
    const int offset = step * RUN + pack * ITEMS;
    const int left = count_between(base, a.extent.length, THREADS * RUN) - offset;
    const int count = outer < a.extent.outer ? least(left, ITEMS) : 0;
    return {{outer, base + offset, seat.inner}, count, owner, pack};
  }

  // Starts all the loads of a chunk.
  DEVICE void load(const Args& a, const Seat& seat, i64 base) {
#pragma unroll
    for (int turn = 0; turn < DEPTH; ++turn) {
      const Errand e = errand(a, seat, base, turn);
      flying[turn] = {};
      if (e.count > 0) fetch(a, e.at, e.count, flying[turn]);
    }
  }

  // Hands the loads to their owners.
  DEVICE void deliver(const Args& a, const Seat& seat) {
#pragma unroll
    for (int turn = 0; turn < DEPTH; ++turn) {
      const Errand e = errand(a, seat, 0, turn);
      slot(e.owner, e.pack).in = flying[turn];
    }
    if (EXCHANGED) __syncthreads();
  }

  // Calls `visit(at, in, j, out, first)` for this thread's `count` elements from `at`, in order.
  // `first` is true for the first of them if `starts`.
  template <bool STORES, class Visit>
  DEVICE void walk(At at, int count, bool starts, Visit visit) {
#pragma unroll UNROLL
    for (int pack = 0; pack < DEPTH; ++pack, at.length += ITEMS, count -= ITEMS, starts = false) {
      if (count <= 0) break;
      Slot& mine = slot(threadIdx.x, pack);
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
#pragma unroll
    for (int turn = 0; turn < DEPTH; ++turn) {
      const Errand e = errand(a, seat, base, turn);
      if (e.count > 0) flush(a, e.at, e.count, Stores(slot(e.owner, e.pack).out));
    }
  }
};
