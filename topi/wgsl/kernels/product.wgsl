// A tiled product: see topi/gpu/products.py. If its terms are split among blocks, a second dispatch
// combines their totals.

@group(0) @binding(1) var<storage, read_write> partials: array<Partial>;

@compute @workgroup_size(THREADS)
fn product(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  if (block_of(ids) < a.turn.blocks) { tile(block_of(ids), thread, a.turn.tile_size); }
}

@compute @workgroup_size(THREADS)
fn finishing(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  finish(block_of(ids), thread, a.turn.tile_size);
}
