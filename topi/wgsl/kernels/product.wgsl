// A tiled product: see topi/gpu/products.py. If its terms are split among blocks, a second dispatch
// with no `tiles` combines their totals.

struct Scratch { words: array<u32> }

@group(0) @binding(1) var<storage, read_write> scratch: Scratch;

@compute @workgroup_size(THREADS)
fn tiled(ids: Ids, @builtin(local_invocation_index) thread: u32) {
  if (block_of(ids) >= a.turn.blocks) { return; }
  product(block_of(ids), thread, a.turn.tile_size, a.turn.tiles == 0u);
}
