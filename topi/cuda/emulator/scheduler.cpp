// Runs a grid of CUDA threads as fibers, in an order that is hostile but fixed by a seed.
//
// Many blocks are resident at once, and they start in a shuffled order. A thread runs until it
// meets a barrier, a shuffle or a volatile access. A block that is about to publish a value may be
// put to sleep, so that the blocks that wait for it have to look far back.

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "machine.h"

const Launch* launch;
Running running;

namespace {

constexpr unsigned WARP = 32;
constexpr unsigned MAX_THREADS = 1024;
constexpr size_t MAX_RESIDENT = 48;
constexpr size_t MAX_IDLE_POLLS = 10'000'000;  // without any progress: a deadlock

using Context = void* [5];

struct Fiber {
  Context home;    // the top of the fiber, where a new thread begins
  Context paused;  // where its present thread goes on
  char* stack;
  unsigned offered, source, received;  // of the shuffle that it is in
};

// A place for one resident block. Its fibers outlive launches, since making them is slow.
struct Block {
  Fiber* fibers[MAX_THREADS];
  std::vector<unsigned> ready;  // threads that can run; the last runs first
  std::vector<char> shared;
  std::vector<Cell> cells;
  unsigned index, phase, unfinished, at_barrier, at_shuffle[MAX_THREADS / WARP];
  bool votes, verdict;  // of __syncthreads_or
  size_t asleep_until;
};

Block places[MAX_RESIDENT];
Block* block;  // the block whose shared memory is in place
Fiber* fiber;
Context scheduler;
bool slice_over;
size_t now, resident, stall_percent, idle_polls;
uint64_t random_state;
char message[400];

size_t random_below(size_t bound) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (random_state >> 33) % bound;
}

void shuffle(std::vector<unsigned>& items) {
  for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[random_below(i)]);
}

// The compiler's own setjmp saves no signal mask, which makes it far quicker than swapcontext.
// `noipa` keeps callers from assuming that anything is unchanged when these functions return.
[[noreturn]] __attribute__((noipa)) void jump(Context to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) void switch_context(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void pause_thread() { switch_context(fiber->paused, scheduler); }

void fiber_main() {
  if (__builtin_setjmp(fiber->home)) {
    launch->kernel->entry(launch->args);
    --block->unfinished;
    idle_polls = 0;
  }
  jump(scheduler);
}

__attribute__((noipa)) void enter_once(ucontext_t* context) {
  if (__builtin_setjmp(scheduler)) return;
  setcontext(context);
  __builtin_trap();  // never reached; it keeps the call above from giving up this frame
}

Fiber* new_fiber() {
  void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return nullptr;
  fiber = new Fiber{};
  fiber->stack = static_cast<char*>(stack);
  ucontext_t context;
  getcontext(&context);
  // Stacks that all began at one offset in a page would fight over the same cache sets.
  context.uc_stack = {stack, 0, STACK_BYTES - (uintptr_t(stack) / STACK_BYTES % 32) * 64};
  makecontext(&context, fiber_main, 0);
  enter_once(&context);
  return fiber;
}

void release_all(Block& b) {
  for (unsigned thread = 0; thread < launch->threads; ++thread) b.ready.push_back(thread);
  shuffle(b.ready);
}

// Starts the last of the `waiting` blocks in the place `b`.
void admit(Block& b, std::vector<unsigned>& waiting) {
  for (unsigned thread = 0; thread < launch->threads; ++thread) {
    if (!b.fibers[thread] && !(b.fibers[thread] = new_fiber())) {
      snprintf(message, sizeof message, "no memory is left for the stacks of emulated threads");
      return;
    }
    memcpy(b.fibers[thread]->paused, b.fibers[thread]->home, sizeof(Context));
  }
  b.index = waiting.back();
  waiting.pop_back();
  b.phase = 1;
  b.unfinished = launch->threads;
  b.at_barrier = b.asleep_until = b.votes = 0;
  memset(b.at_shuffle, 0, sizeof b.at_shuffle);
  b.shared.resize(launch->kernel->shared_bytes());
  b.cells.assign(launch->kernel->shared_bytes(), Cell{});
  b.ready.clear();
  release_all(b);
}

// Runs the threads of a block until it ends, sleeps or gives way.
void run_slice(Block& b) {
  if (block != &b && !b.shared.empty()) {
    if (block) memcpy(block->shared.data(), launch->kernel->shared, b.shared.size());
    memcpy(launch->kernel->shared, b.shared.data(), b.shared.size());
  }
  block = &b;
  for (slice_over = false; !slice_over && !b.ready.empty() && !message[0];) {
    unsigned thread = b.ready.back();
    b.ready.pop_back();
    fiber = b.fibers[thread];
    running = {{b.index, b.phase, thread}, fiber->stack, b.cells.data()};
    switch_context(scheduler, fiber->paused);
  }
  if (b.ready.empty() && b.unfinished && !message[0]) {
    snprintf(message, sizeof message,
             "deadlock: %u threads of block %u wait at a barrier or shuffle that the others "
             "never reach", b.unfinished, b.index);
  }
}

void run_grid() {
  std::vector<unsigned> waiting(launch->blocks);
  for (size_t index = 0; index < waiting.size(); ++index) waiting[index] = index;
  shuffle(waiting);
  std::vector<Block*> live;
  while (live.size() < resident && !waiting.empty()) {
    live.push_back(&places[live.size()]);
    admit(*live.back(), waiting);
  }
  for (now = 0; !live.empty() && !message[0]; ++now) {
    Block*& picked = live[random_below(live.size())];
    if (picked->asleep_until > now) continue;
    run_slice(*picked);
    if (picked->unfinished) continue;
    if (waiting.empty()) {
      picked = live.back();
      live.pop_back();
    } else {
      admit(*picked, waiting);
    }
  }
}

}  // namespace

void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  int used = vsnprintf(message, sizeof message, format, values);
  va_end(values);
  snprintf(message + used, sizeof message - used, ", in thread %u of block %u",
           unsigned(running.who.thread), unsigned(running.who.block));
  jump(scheduler);
}

// A thread that polls lets the rest of its block go first, and now and then the other blocks.
void before_poll() {
  if (++idle_polls > MAX_IDLE_POLLS) fail("deadlock: a value is awaited that nobody publishes");
  block->ready.insert(block->ready.begin(), running.who.thread);
  slice_over = random_below(2 * block->ready.size()) == 0;
  pause_thread();
}

void before_publish() {
  idle_polls = 0;
  if (random_below(100) < stall_percent) block->asleep_until = now + random_below(8 * resident);
  block->ready.push_back(running.who.thread);
  slice_over = true;
  pause_thread();
}

extern "C" {

// Runs a launch. Returns a description of its first fault, or an empty string.
const char* emu_run(const Launch* next) {
  launch = next;
  random_state = launch->seed;
  // Every fourth seed has few resident blocks, where waiting for one that has not begun would hang.
  resident = launch->seed % 4 == 3 ? 1 + random_below(3) : MAX_RESIDENT;
  stall_percent = launch->seed % 2 ? 100 : 25;
  block = nullptr;
  idle_polls = message[0] = 0;
  run_grid();
  forget_accesses();
  return message;
}

unsigned emu_thread_index() { return running.who.thread; }
unsigned emu_block_index() { return running.who.block; }
unsigned emu_grid_size() { return launch->blocks; }

// Waits for the whole block. Returns whether any of its threads voted.
int emu_barrier(int vote) {
  block->votes |= vote != 0;
  if (++block->at_barrier == launch->threads) {
    block->verdict = block->votes;
    block->at_barrier = block->votes = 0;
    ++block->phase;
    release_all(*block);
  }
  pause_thread();
  return block->verdict;
}

// Waits for the whole warp. Returns the value that lane `source` offered.
unsigned emu_shuffle(unsigned mask, unsigned value, unsigned source) {
  if (mask != ~0u) fail("a shuffle has the mask %#x, and only full warps are emulated", mask);
  unsigned warp = running.who.thread / WARP;
  fiber->offered = value;
  fiber->source = source % WARP;
  if (++block->at_shuffle[warp] == WARP) {
    block->at_shuffle[warp] = 0;
    Fiber** lanes = block->fibers + warp * WARP;
    unsigned scramble = random_below(WARP);
    for (unsigned lane = 0; lane < WARP; ++lane) {
      lanes[lane]->received = lanes[lanes[lane]->source]->offered;
      block->ready.push_back(warp * WARP + (lane ^ scramble));
    }
  }
  pause_thread();
  return fiber->received;
}

}  // extern "C"
