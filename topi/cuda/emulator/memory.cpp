// Checks every access that a kernel makes: bounds, alignment, races and unset shared memory.
//
// Kernels are compiled with -fsanitize=thread and linked against this file instead of the
// sanitizer's library, so the compiler calls the hooks at its end before each load and store.
//
// Two accesses are ordered when one thread made both, or a barrier of their block lies between
// them. Nothing else orders them: blocks may talk through volatile and atomic accesses only.

#include <stdlib.h>

#include "machine.h"

namespace {

constexpr uint64_t MANY_BLOCKS = 0xffffffff;
constexpr uint64_t MANY_THREADS = 0x7ff;
constexpr size_t READS_PER_TURN = 1 << 12;
constexpr size_t STACK_RESERVE = 8 << 10;  // for the checker's own frames

enum Access { READ, WRITE, SYNCHRONISED_READ, SYNCHRONISED_WRITE };

std::vector<Cell*> global_cells;  // per region; made on first use, and only for writable ones
size_t plain_reads;               // of writable global memory

bool writes(Access access) { return access == WRITE || access == SYNCHRONISED_WRITE; }
const char* verb(Access access) { return writes(access) ? "write" : "read"; }

bool happened_before(Toucher past) {
  Toucher me = running.who;
  return !past.phase || (past.block == me.block && (past.phase != me.phase || past.thread == me.thread));
}

void record(Cell& cell, Access access, const char* space, size_t offset) {
  if (!happened_before(cell.writer)) {
    fail("race in %s memory: a %s at byte %zu is not ordered after a write by thread %u of block %u",
         space, verb(access), offset, unsigned(cell.writer.thread), unsigned(cell.writer.block));
  }
  if (writes(access) && !happened_before(cell.readers)) {
    fail("race in %s memory: a write at byte %zu is not ordered after another thread's read", space,
         offset);
  }
  if (access == WRITE) {
    cell.writer = running.who;
  } else if (access == READ) {
    if (happened_before(cell.readers)) {
      cell.readers = running.who;
    } else if (cell.readers.block == running.who.block) {
      cell.readers.thread = MANY_THREADS;
    } else {
      cell.readers.block = MANY_BLOCKS;
    }
  }
}

void check_shared(size_t offset, size_t bytes, Access access) {
  for (size_t at = offset; at < offset + bytes; ++at) {
    Cell& cell = running.shared_cells[at];
    if (access != WRITE && !cell.writer.phase) {
      fail("race in shared memory: byte %zu is read before anything is written to it", at);
    }
    record(cell, access, "shared", at);
  }
}

bool holds(const char* base, size_t size, const char* address, size_t bytes) {
  return size_t(address - base) < size && size_t(address - base) + bytes <= size;
}

// The region that holds an access. Where an output is also an input, the writable one.
const Region* find_region(const char* address, size_t bytes) {
  const Region* found = nullptr;
  for (const Region* r = launch->regions; r != launch->regions + launch->num_regions; ++r) {
    if (!holds(r->base, r->bytes, address, bytes)) continue;
    if (r->writable) return r;
    found = r;
  }
  return found;
}

[[noreturn]] void fail_bounds(const char* address, size_t bytes, Access access) {
  const Region* nearest = launch->regions;
  auto distance = [&](const Region* r) {
    return address < r->base ? r->base - address : address - (r->base + r->bytes);
  };
  for (size_t k = 1; k < launch->num_regions; ++k) {
    if (distance(launch->regions + k) < distance(nearest)) nearest = launch->regions + k;
  }
  fail("out of bounds: a %s of %zu bytes at byte %td of buffer %td, which has %zu bytes",
       verb(access), bytes, address - nearest->base, nearest - launch->regions, nearest->bytes);
}

void check_global(const char* address, size_t bytes, size_t alignment, Access access) {
  const Region* region = find_region(address, bytes);
  if (!region) fail_bounds(address, bytes, access);
  size_t number = region - launch->regions, offset = address - region->base;
  if (uintptr_t(address) % alignment) {
    fail("misaligned: a %s of %zu bytes at byte %zu of buffer %zu", verb(access), bytes, offset,
         number);
  }
  if (!region->writable) {
    if (writes(access)) fail("a write at byte %zu of buffer %zu, which is an input", offset, number);
    return;
  }
  global_cells.resize(launch->num_regions);
  Cell*& cells = global_cells[number];
  if (!cells) cells = static_cast<Cell*>(calloc(region->bytes / region->itemsize, sizeof(Cell)));
  if (!cells) fail("no memory is left to track the accesses to buffer %zu", number);
  for (size_t at = offset; at < offset + bytes; at += region->itemsize) {
    record(cells[at / region->itemsize], access, "global", at);
  }
  // A thread that spins on a plain read must give way, or the write that it races with never comes.
  if (access == READ && ++plain_reads % READS_PER_TURN == 0) before_poll();
}

inline void check(const void* pointer, size_t bytes, size_t alignment, Access access) {
  auto address = static_cast<const char*>(pointer);
  if (size_t(address - running.stack) < STACK_BYTES) return;
  if (static_cast<char*>(__builtin_frame_address(0)) < running.stack + STACK_RESERVE) {
    fail("the kernel needs more than %zu bytes of stack", STACK_BYTES - STACK_RESERVE);
  }
  if (holds(launch->kernel->shared, launch->kernel->shared_bytes(), address, bytes)) {
    check_shared(address - launch->kernel->shared, bytes, access);
  } else {
    check_global(address, bytes, alignment, access);
  }
}

}  // namespace

void forget_accesses() {
  for (Cell* cells : global_cells) free(cells);
  global_cells.clear();
  plain_reads = 0;
}

#define HOOKS(N)                                                \
  void __tsan_read##N(void* p) { check(p, N, N, READ); }        \
  void __tsan_write##N(void* p) { check(p, N, N, WRITE); }      \
  void __tsan_volatile_read##N(void* p) {                       \
    check(p, N, N, SYNCHRONISED_READ);                          \
    before_poll();                                              \
  }                                                             \
  void __tsan_volatile_write##N(void* p) {                      \
    check(p, N, N, SYNCHRONISED_WRITE);                         \
    before_publish();                                           \
  }

extern "C" {

HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

void __tsan_init() {}
void __tsan_read_range(void* p, size_t bytes) { check(p, bytes, 1, READ); }
void __tsan_write_range(void* p, size_t bytes) { check(p, bytes, 1, WRITE); }

// Fibers are never preempted between hooks, so these are atomic as they stand.
unsigned atomicAdd(unsigned* address, unsigned value) {
  check(address, 4, 4, SYNCHRONISED_WRITE);
  return (*address += value) - value;
}

int atomicMin(int* address, int value) {
  check(address, 4, 4, SYNCHRONISED_WRITE);
  int old = *address;
  if (value < old) *address = value;
  return old;
}

}  // extern "C"
