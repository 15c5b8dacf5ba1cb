// A loop with a tensor state, or a chain of kernels over rows. A team of threads takes each series,
// and the generated `series` has its passes. Each team has a slot of the scratch memory, for the
// buffers that do not fit on the chip, and for the others between the dispatches of a long loop.

struct Scratch { status: Status, words: array<u32> }

@group(0) @binding(1) var<storage, read_write> scratch: Scratch;

@compute @workgroup_size(THREADS)
fn tensor_states(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  if (block_of(ids) >= a.turn.blocks) { return; }
  let blocks = max(TEAM / THREADS, 1u);  // of one team
  let slot = block_of(ids) / blocks * max(THREADS / TEAM, 1u) + team_in_block(thread);
  let rank = block_of(ids) % blocks * THREADS + thread % TEAM;
  let at = row_start(a.turn.skipped + slot);
  series(at.outer, at.inner, rank, thread, slot < a.turn.slots, wide(slot), wide(a.turn.slots));
  var turns = 0u;  // Once lavapipe has cut a loop short, it ends every other after one turn.
  while (turns < 2u + a.turn.zero0) { turns += 1u; }
  if (turns < 2u) { scratch.status.cut_short = 1u; }
}
