// A scan or a reduction, in three dispatches, so that no block ever waits for another:
//
//   totals    each block joins one tile of its rows into an aggregate
//   carries   one block scans all of a row's aggregates, and so finds the state after each tile
//   scan      each block scans its tile from the state before it, each thread a run of RUN elements
//
// A row of one tile needs only the last. Where regrouping may overflow, an aggregate that cannot be
// skipped has its elements gone through in order, and the threads after it start afresh from there.

// One for each tile of each row.
struct Record {
  total: Aggregate,
  after: State,
  done: u32,  // in a row's first: the tiles whose `after` is known
}

@group(0) @binding(1) var<storage, read_write> records: array<Record>;

var<workgroup> partials: array<Aggregate, THREADS>;
var<workgroup> states: array<State, THREADS>;  // after each thread's aggregate
var<workgroup> failed: array<atomic<u32>, THREADS>;

// A thread's index is (other rows, rank, neighbouring rows), the last varying fastest, so that a
// scan along an inner axis coalesces with no transpose.
struct Placement {
  at: At,  // of its row's first element
  row: u32,
  live: bool,  // whether the row exists
  thread: u32,
  rank: u32,    // among the threads of its row
  leader: u32,  // the thread of rank 0
}

fn placement_in(group: u32, thread: u32) -> Placement {
  let across = a.turn.across_log2;
  let rank = (thread >> across) & ((1u << a.turn.along_log2) - 1u);
  let others = thread >> (across + a.turn.along_log2);
  let within = (others << across) + (thread & ((1u << across) - 1u));
  let row = group * (THREADS >> a.turn.along_log2) + within;
  return Placement(row_start(row), row, row < rows(), thread, rank, thread - (rank << across));
}

fn thread_of(me: Placement, rank: u32) -> u32 { return me.leader + (rank << a.turn.across_log2); }

// The elements of a row, at most `most`, from `begin` on.
fn count_from(begin: u64, most: u32) -> u32 {
  return select(0u, low(min(a.extent.length - begin, wide(most))), begin < a.extent.length);
}

fn aggregate_at(at: At, count: u32) -> Aggregate {
  var total: Aggregate;
  for (var j = 0u; j < count; j++) {
    let next = aggregate_of(element(further(at, wide(j))));
    if (j == 0u) { total = next; } else { total = join(total, next); }
  }
  return total;
}

fn stepped(state: State, carried: bool, at: At) -> State {
  var next = element(at);
  if (carried) { next = combine(state, next); }
  return next;
}

// The aggregate of the ranks from `first` to this one. Nothing is padded with an identity.
fn scan_ranks(me: Placement, own: Aggregate, first: u32, limit: u32) -> Aggregate {
  var total = own;
  for (var gap = 1u; gap < (1u << a.turn.along_log2); gap <<= 1u) {
    workgroupBarrier();
    partials[me.thread] = total;
    workgroupBarrier();
    if (first + gap <= me.rank && me.rank < limit) {
      total = join(partials[thread_of(me, me.rank - gap)], total);
    }
  }
  return total;
}

// Moves `carry` past the ranks from `first`, each of which stands for `size` elements, this one's
// from `at`. Fills in their `states`, and gives the rank that it got to: `limit`, or less if one
// had to be done in order.
fn settle(me: Placement, own: Aggregate, first: u32, limit: u32, carry: State, carried: bool,
          at: At, size: u32) -> u32 {
  let total = scan_ranks(me, own, first, limit);
  let counts = first <= me.rank && me.rank < limit;
  if (REDOES) {
    if (me.rank == 0u) { atomicStore(&failed[me.leader], limit); }
    workgroupBarrier();
  }
  if (counts) {
    states[me.thread] = advanced(carry, carried, total);
    if (REDOES && !is_trusted(carry, carried, total)) { atomicMin(&failed[me.leader], me.rank); }
  }
  workgroupBarrier();
  if (!REDOES) { return limit; }

  let culprit = atomicLoad(&failed[me.leader]);
  if (counts && me.rank == culprit) {
    var state = carry;
    if (me.rank > first) { state = states[thread_of(me, me.rank - 1u)]; }
    for (var j = 0u; j < count_from(at.length, size); j++) {
      state = stepped(state, carried || me.rank > first || j > 0u, further(at, wide(j)));
    }
    states[me.thread] = state;
  }
  workgroupBarrier();
  return min(culprit + 1u, limit);
}

@compute @workgroup_size(THREADS)
fn totals(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  if (block_of(ids) >= a.turn.blocks) { return; }
  let tile = block_of(ids) / a.turn.groups;
  let me = placement_in(block_of(ids) - tile * a.turn.groups, thread);
  let at = further(me.at, wide(tile) * wide(a.turn.tile_size) + wide(me.rank * RUN));
  let limit = select(0u, 1u << a.turn.along_log2, me.live);  // the last tile needs no total
  let total = scan_ranks(me, aggregate_at(at, select(0u, RUN, me.live)), 0u, limit);
  if (me.rank + 1u == limit) { records[me.row * a.turn.tiles + tile].total = total; }
}

@compute @workgroup_size(THREADS)
fn carries(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  if (block_of(ids) >= a.turn.blocks) { return; }
  let me = placement_in(block_of(ids), thread);
  let base = me.row * a.turn.tiles;
  let wanted = select(0u, a.turn.tiles - 1u, me.live);
  var done = 0u;
  var carry: State;
  if (me.live && a.turn.first > 0lu) {
    done = records[base].done;
    carry = records[base + done - 1u].after;
  } else if (me.live) {
    carry = start(me.at);
  }
  for (var turn = a.turn.first; turn < a.turn.last; turn += 1lu) {
    if (!vote(done < wanted)) { break; }
    let limit = min(wanted - done, 1u << a.turn.along_log2);
    let tile = done + me.rank;
    var own: Aggregate;
    if (me.rank < limit) { own = records[base + tile].total; }
    let at = further(me.at, wide(tile) * wide(a.turn.tile_size));
    let reached = settle(me, own, 0u, limit, carry, SEEDED || done > 0u, at, a.turn.tile_size);
    if (me.rank < reached) { records[base + tile].after = states[me.thread]; }
    if (reached > 0u) { carry = states[thread_of(me, reached - 1u)]; }
    done += reached;
  }
  storageBarrier();
  if (me.live && me.rank == 0u) { records[base].done = done; }
}

@compute @workgroup_size(THREADS)
fn scan(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  if (block_of(ids) >= a.turn.blocks) { return; }
  let block = block_of(ids) + a.turn.skipped;
  let tile = block / a.turn.groups;
  let me = placement_in(block - tile * a.turn.groups, thread);
  let begin = wide(tile) * wide(a.turn.tile_size);
  let at = further(me.at, begin + wide(me.rank * RUN));
  let count = select(0u, count_from(at.length, RUN), me.live);
  // The ranks that have another after them.
  let limit = select(0u, (count_from(begin, a.turn.tile_size) - 1u) / RUN, me.live);

  var state: State;
  if (me.live && tile > 0u) {
    state = records[me.row * a.turn.tiles + tile - 1u].after;
  } else if (me.live) {
    state = start(me.at);
  }
  let own = aggregate_at(at, select(0u, RUN, me.rank < limit));
  var carry = state;
  var first = 0u;
  loop {
    first = settle(me, own, first, limit, carry, SEEDED || tile > 0u || first > 0u, at, RUN);
    if (!REDOES) { break; }
    if (first > 0u) { carry = states[thread_of(me, first - 1u)]; }
    if (!vote(first < limit)) { break; }
  }
  if (count > 0u && me.rank > 0u) { state = states[thread_of(me, me.rank - 1u)]; }

  for (var j = 0u; j < count; j++) {
    let here = further(at, wide(j));
    let next = stepped(state, SEEDED || here.length > 0lu, here);
    if (EXCLUSIVE) { emit(here, state); } else { emit(here, next); }
    state = next;
  }
  if (count > 0u && at.length + wide(count) == a.extent.length) { finish(me.at, state); }
}
