// A compaction: a scan that counts the mask, and a `finish` for each element that it selects.
//
// A block lists its selected elements in shared memory, and then shares them out evenly. So the
// stores coalesce, and a sparse mask leaves little to do.

constexpr int TILE_SIZE = THREADS * RUN;

__shared__ u16 selected[TILE_SIZE];  // offsets in the tile, by position modulo TILE_SIZE
__shared__ i64 first_position, end_position;

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Args a) {
  const Tile tile = claim_tile(a);
  const Placement me = placement_in(a, tile.group);
  const int offset = me.rank * RUN, count = least(tile.size - offset, RUN);

  BlockExchange block;
  u32 mask = 0;
#pragma unroll 1
  for (int done = 0; done < RUN; done += CHUNK) {
    if (done) __syncthreads();
    block.load(a, me, tile.begin + done);
    block.deliver();
    block.walk<false>(me.at(tile.begin + offset + done), count - done, false,
                      [&](const At& at, const Loads& in, int j, Stores&, bool) {
                        mask |= u32(element(a, at, in, j).s0) << (at.length % RUN + j);
                      });
  }

  const Aggregate own = {__popc(mask)};
  i64 position = state_before(a, me, tile, own, [](State same, bool) { return same; }).s0;
  if (me.rank == 0) first_position = position;
  for (; mask; mask &= mask - 1) selected[u32(position++) % TILE_SIZE] = offset + __ffs(mask) - 1;
  if (count > 0 && offset + count == tile.size) end_position = position;
  __syncthreads();

  const i64 end = end_position;
  for (position = first_position + threadIdx.x; position < end; position += THREADS) {
    finish(a, me.at(tile.begin + selected[u32(position) % TILE_SIZE]), {position});
  }
}
