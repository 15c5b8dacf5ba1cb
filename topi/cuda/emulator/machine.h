// What the emulator's scheduler and its memory checker share.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <vector>

// A buffer that a kernel may touch.
struct Region {
  char* base;
  size_t bytes;
  size_t itemsize;
  size_t writable;
};

// A compiled kernel, and where its __shared__ variables lie.
struct KernelLibrary {
  void (*entry)(const void* args);
  char *shared, *shared_end;
  size_t shared_bytes() const { return shared_end - shared; }
};

// `Emulator.launch` in __init__.py fills this in.
struct Launch {
  const KernelLibrary* kernel;
  const void* args;
  const Region* regions;
  size_t num_regions, blocks, threads, seed;
};

// Who touched memory, and between which two barriers. Phases count from 1: 0 means nobody.
struct Toucher {
  uint64_t block : 32;
  uint64_t phase : 21;
  uint64_t thread : 11;
};

// The history of one byte of shared memory, or of one element of global memory.
struct Cell {
  Toucher writer;
  Toucher readers;
};

// The thread that is running now.
struct Running {
  Toucher who;
  char* stack;
  Cell* shared_cells;
};

constexpr size_t STACK_BYTES = 128 << 10;

extern const Launch* launch;
extern Running running;

// scheduler.cpp
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));
void before_poll();
void before_publish();

// memory.cpp
void forget_accesses();
