// A loop with a tensor state. A team of threads, which is the block or else one thread, takes one
// series. The generated `series` has its passes. Each team has a slot of the scratch memory, for
// the buffers that do not fit on the chip, and for the others between the dispatches of a long loop.

struct Scratch { status: Status, words: array<u32> }

@group(0) @binding(1) var<storage, read_write> scratch: Scratch;

@compute @workgroup_size(THREADS)
fn tensor_states(ids: Ids) {
  let slot = block_of(ids) * (THREADS / TEAM) + ids.thread / TEAM;
  let row = a.turn.skipped + slot;
  if (slot < a.turn.slots && row < rows()) {
    let at = row_start(row);
    series(at.outer, at.inner, ids.thread % TEAM, wide(slot), wide(a.turn.slots));
    var turns = 0u;  // Once lavapipe has cut a loop short, it ends every other after one turn.
    while (turns < 2u + a.turn.zero0) { turns += 1u; }
    if (turns < 2u) { scratch.status.cut_short = 1u; }
  }
}
