// A loop with a tensor state, or a chain of kernels over rows. A team of threads takes each series,
// and the generated `series` has its passes. Each team has a slot of the scratch memory, for the
// buffers that do not fit on the chip, and for the others between the dispatches of a long loop.

struct Scratch { status: Status, words: array<u32> }

@group(0) @binding(1) var<storage, read_write> scratch: Scratch;

// The built-ins are separate parameters, as a struct that holds the thread's index is not uniform.
@compute @workgroup_size(THREADS)
fn tensor_states(@builtin(workgroup_id) group: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>,
                 @builtin(local_invocation_index) thread: u32) {
  let block = group.y * groups.x + group.x;
  if (block >= a.turn.blocks) { return; }
  let blocks = max(TEAM / THREADS, 1u);  // of one team
  let slot = block / blocks * max(THREADS / TEAM, 1u) + team_in_block(thread);
  let at = row_start(a.turn.skipped + slot);
  series(at.outer, at.inner, block % blocks * THREADS + thread % TEAM, thread, slot < a.turn.slots,
         wide(slot), wide(a.turn.slots), a.turn.first, a.turn.last);
  var turns = 0u;  // Once lavapipe has cut a loop short, it ends every other after one turn.
  while (turns < 2u + a.turn.zero0) { turns += 1u; }
  if (turns < 2u) { scratch.status.cut_short = 1u; }
}
