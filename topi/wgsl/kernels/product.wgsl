// A tiled product: see topi/gpu/products.py. If its terms are split among blocks, a second dispatch
// combines their totals.

@compute @workgroup_size(THREADS)
fn product(ids: Ids) {
  if (block_of(ids) < a.turn.blocks) { tile(block_of(ids), ids.thread, a.turn.tile_size); }
}

@compute @workgroup_size(THREADS)
fn finishing(ids: Ids) { finish(block_of(ids), ids.thread, a.turn.tile_size); }
