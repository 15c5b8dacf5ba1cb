// What every kernel uses.
//
// A kernel's source is this file, the arithmetic, code generated from its expressions, and then the
// file of its template. Every value is a bool or its bits, in a u32 or a u64. An 8-bit or 16-bit
// integer is extended to 32 bits. The generated code defines `Args`, the functions of
// topi/gpu/functions.py, and these:
//
//   emit(at, state)   makes the stores of an element, and gives a recurrence's next state
//   element(at)       an element of a scan

// A point of the domain.
struct At {
  outer: u64,
  length: u64,
  inner: u64,
}

// One dispatch. Mirrors `Turn` in scheduling.py.
struct Turn {
  first: u64,  // the steps, or the rounds, from `first` to `last` are this dispatch's
  last: u64,
  blocks: u32,
  across_log2: u32,  // these five are as in `Grid`, in topi/gpu/tiling.py
  along_log2: u32,
  tile_size: u32,
  tiles: u32,
  groups: u32,
  skipped: u32,  // the blocks, or the series, that come before its first
  slots: u32,
  // Zeros that the compiler cannot know, and so cannot simplify float arithmetic across.
  zero0: u32,
  zero1: u32,
  zero2: u32,
}

// What a dispatch of a loop tells the host, at the start of the scratch memory.
struct Status { goes_on: u32, cut_short: u32 }

@group(0) @binding(0) var<uniform> a: Args;

// A thread's index is not in here, as the compiler would then take no field to be uniform.
struct Ids {
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
}

// A dispatch has two dimensions, as one is limited. Its last few blocks may be past `blocks`.
fn block_of(ids: Ids) -> u32 { return ids.group.y * ids.groups.x + ids.group.x; }

var<workgroup> votes: atomic<u32>;
var<workgroup> verdict: u32;

// Whether `flag` holds for any thread. The whole block must call this. The compiler knows that the
// result is uniform, so a barrier may depend on it.
fn vote(flag: bool) -> bool {
  atomicStore(&votes, 0u);  // wgpu does not clear workgroup memory
  workgroupBarrier();
  if (flag) { atomicStore(&votes, 1u); }
  workgroupBarrier();
  let seen = atomicExchange(&votes, 2u);  // only one thread sees the outcome
  if (seen != 2u) { verdict = seen; }
  return workgroupUniformLoad(&verdict) != 0u;
}

fn rows() -> u32 { return low(a.extent.outer) * low(a.extent.inner); }

fn row_start(row: u32) -> At {
  let outer = row / low(a.extent.inner);
  return At(wide(outer), 0lu, wide(row - outer * low(a.extent.inner)));
}

fn further(at: At, steps: u64) -> At { return At(at.outer, at.length + steps, at.inner); }

// Only unsigned values change width: Mesa 22 gets the sign of a widened i32 wrong.
fn low(x: u64) -> u32 { return u32(x); }
fn high(x: u64) -> u32 { return u32(x >> 32u); }
fn wide(x: u32) -> u64 { return u64(x); }
fn wide_signed(x: u32) -> u64 { return wide(x ^ SIGN_f32) - wide(SIGN_f32); }
fn extended(x: u32, spare: u32) -> u32 { return bitcast<u32>(bitcast<i32>(x << spare) >> spare); }

fn leading_zeros_u32(x: u32) -> u32 { return countLeadingZeros(x); }
fn leading_zeros_u64(x: u64) -> u32 {
  return select(countLeadingZeros(high(x)), 32u + countLeadingZeros(low(x)), high(x) == 0u);
}

fn multiply_high(x: u64, y: u64) -> u64 {
  let lower = wide(high(x)) * wide(low(y)) + wide(high(wide(low(x)) * wide(low(y))));
  let middle = wide(low(x)) * wide(high(y)) + wide(low(lower));
  return wide(high(x)) * wide(high(y)) + wide(high(lower)) + wide(high(middle));
}

// x // divisor, for a divisor that the host has turned into a multiplier and a shift.
fn index_divide(x: u64, magic: u64, shift: u64) -> u64 {
  let sign = shr_i64(x, 63lu);
  return (multiply_high((x ^ sign) << 1u, magic) >> low(shift)) ^ sign;
}
