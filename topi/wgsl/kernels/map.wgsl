// A map. A block takes a rectangle of rows by elements, and each thread one element.

@compute @workgroup_size(THREADS)
fn map(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  let group = block_of(ids) / a.turn.tiles;
  let tile = block_of(ids) - group * a.turn.tiles;
  let row = group * (THREADS >> a.turn.across_log2) + (thread >> a.turn.across_log2);
  let inner = (tile << a.turn.across_log2) + (thread & ((1u << a.turn.across_log2) - 1u));
  let outer = row / low(a.extent.length);
  if (wide(outer) < a.extent.outer && wide(inner) < a.extent.inner) {
    emit(At(wide(outer), wide(row - outer * low(a.extent.length)), wide(inner)), State());
  }
}
