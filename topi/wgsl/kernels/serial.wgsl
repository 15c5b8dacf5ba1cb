// One thread per row, strictly in order: a recurrence, or a scan whose rows are short or very many.
// A long one takes several dispatches, and its states wait in between.

struct Scratch { status: Status, waiting: array<State> }

@group(0) @binding(1) var<storage, read_write> scratch: Scratch;

@compute @workgroup_size(THREADS)
fn serial(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  let row = block_of(ids) * THREADS + thread;
  if (row >= rows()) { return; }
  let at = row_start(row);
  var state: State;
  if (a.turn.first == 0lu) { state = start(at); } else { state = scratch.waiting[row]; }
  for (var step = a.turn.first; step < a.turn.last && !is_finished(state); step += 1lu) {
    state = emit(further(at, step), state);
  }
  if (a.turn.last == a.extent.length) { finish(at, state); return; }
  scratch.waiting[row] = state;
  if (!is_finished(state)) { scratch.status.goes_on = 1u; }
}
