// What every kernel uses: types, the grid, vector accesses and shuffles.
//
// A kernel's source is this file, then code generated from its expressions, then the files of its
// template. It includes no header, and keeps to the part of CUDA C++ that the emulator understands.
//
// A thread works on packs: up to ITEMS elements that follow each other along one axis, from `at`.
// A row is one (outer, inner) pair. The generated code defines `Args`, the functions of
// topi/gpu/functions.py, and these:
//
//   fetch(a, at, count, in)          makes the loads of a pack, before they are needed
//   emit(a, at, in, j, state, out)   computes the stores of element j, and steps a recurrence
//   flush(a, at, count, out)         makes those stores that were held back to go as vectors
//   element(a, at, in, j)            element j of a scan

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

#define DEVICE __device__ __forceinline__

// From libdevice, which NVRTC links in. Each is one instruction.
extern "C" __device__ f32 __nv_half2float(u16 bits);
extern "C" __device__ u16 __nv_float2half_rn(f32 value);

constexpr int WARP = 32;
constexpr u32 WHOLE_WARP = 0xffffffffu;

// A point of the domain.
struct At {
  i64 outer, length, inner;
};

// How threads are laid over the domain. Mirrors `Grid` in topi/gpu/tiling.py.
struct Grid {
  i64 across_log2;  // threads side by side on the axis that is fastest in memory
  i64 along_log2;   // threads that share a row
  i64 tile_size;    // the elements of a row that a block takes
  i64 period;       // the tiles from one checkpoint to the next: see lookback.cuh
  i64 tiles;        // the tiles of a row
  i64 groups;       // the sets of rows that share their tiles
};

// An operand of one element that is passed in the word where its address would be.
template <class T>
struct alignas(8) Immediate {
  T value;
  DEVICE T operator[](i64) const { return value; }
};

template <class To, class From>
DEVICE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// x // divisor, for a divisor that the host has turned into a multiplier and a shift.
DEVICE i64 index_divide(i64 x, i64 magic, i64 shift) {
  const u64 sign = x >> 63;
  return (__umul64hi((x ^ sign) << 1, magic) >> shift) ^ sign;
}

DEVICE int least(int x, int y) { return x < y ? x : y; }

// The number of elements, at most `most`, that lie in [begin, end).
DEVICE int count_between(i64 begin, i64 end, int most) {
  return end - begin >= most ? most : end > begin ? int(end - begin) : 0;
}

// Neighbours in memory, aligned so that they move in accesses of up to 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T at[N];
};

// The mask of a pack's first `count` elements.
DEVICE u32 leading(int count) { return (1u << count) - 1; }

// Loads the elements `first[STEP * j]` whose bit j is set in `mask`, in the order of memory.
template <int STEP, class T, int N>
DEVICE void load_vector(Vector<T, N>& to, const T* first, u32 mask) {
  const T* low = STEP > 0 ? first : first - (N - 1);
  if (mask == leading(N) && u64(low) % alignof(Vector<T, N>) == 0) {
    to = *reinterpret_cast<const Vector<T, N>*>(low);
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (mask >> (STEP > 0 ? k : N - 1 - k) & 1) to.at[k] = low[k];
    }
  }
}

template <int STEP, class T, int N>
DEVICE void store_vector(const Vector<T, N>& from, T* first, u32 mask) {
  T* low = STEP > 0 ? first : first - (N - 1);
  if (mask == leading(N) && u64(low) % alignof(Vector<T, N>) == 0) {
    *reinterpret_cast<Vector<T, N>*>(low) = from;
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (mask >> (STEP > 0 ? k : N - 1 - k) & 1) low[k] = from.at[k];
    }
  }
}

// Any value as 32-bit words.
template <class T>
union Words {
  static constexpr int COUNT = (sizeof(T) + 3) / 4;
  u32 word[COUNT];
  T value;
};

// The `value` of the thread in lane `source` of this warp.
template <class T>
DEVICE T shuffle(const T& value, int source) {
  Words<T> words = {};
  words.value = value;
#pragma unroll
  for (int k = 0; k < Words<T>::COUNT; ++k) {
    words.word[k] = __shfl_sync(WHOLE_WARP, words.word[k], source);
  }
  return words.value;
}
