#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <vector>

#include "base/checked.hpp"
#include "cuda/emulator/emulator.hpp"
#include "cuda/emulator/machine.hpp"

namespace cuboid::test {
namespace {

using KernelFunction = void (*)(const void*, const EmulatedThread*);

constexpr size_t kStackBytes = size_t{128} << 10;
constexpr int kMostThreads = 1024;
constexpr size_t kSlotsPerWarp = size_t{32} * 8;

// Where a fiber stopped. swapcontext() would make a system call at every switch.
struct Position {
  jmp_buf registers;
};

struct Meeting {
  int arrived = 0;
  int64_t round = 0;
};

struct Block {
  KernelFunction kernel;
  const void* arguments;
  EmulatedThread current;
  int running = 0;
  int64_t progress = 0;
  Position scheduler;
  std::vector<Position> fibers;
  std::vector<bool> is_done;
  std::array<Meeting, 2> barriers;
  std::array<Meeting, kMostThreads / 32> warps;
  std::array<unsigned, kMostThreads / 32 * kSlotsPerWarp> slots;
};

// Kernels call back through plain functions, which find their block here.
thread_local Block* block = nullptr;

[[gnu::noinline]] void switch_to(Position& target, Position& own) {
  if (_setjmp(own.registers) == 0) _longjmp(target.registers, 1);
}

void give_way() { switch_to(block->scheduler, block->fibers[block->current.thread]); }

void meet(Meeting& meeting, int threads) {
  const int64_t round = meeting.round;
  ++meeting.arrived;
  ++block->progress;
  while (meeting.round == round) {
    if (meeting.arrived == (threads == 0 ? block->running : threads)) {
      meeting = {0, round + 1};
    } else {
      give_way();
    }
  }
}

// A fiber serves the same thread of one block after another.
void serve() {
  for (;;) {
    give_way();
    block->kernel(block->arguments, &block->current);
    block->is_done[block->current.thread] = true;
    --block->running;
    ++block->progress;
  }
}

[[gnu::noinline]] void start_fiber(int thread, std::byte* stack) {
  ucontext_t fiber;
  getcontext(&fiber);
  fiber.uc_stack = {.ss_sp = stack, .ss_size = kStackBytes};
  fiber.uc_link = nullptr;
  makecontext(&fiber, serve, 0);
  block->current.thread = thread;
  if (_setjmp(block->scheduler.registers) == 0) setcontext(&fiber);
}

void run_block(int threads) {
  block->running = threads;
  block->is_done.assign(threads, false);
  while (block->running > 0) {
    const int64_t before = block->progress;
    for (int i = 0; i < threads; ++i) {
      if (block->is_done[i]) continue;
      block->current.thread = i;
      block->current.warp_slots = &block->slots[i / 32 * kSlotsPerWarp];
      switch_to(block->fibers[i], block->scheduler);
    }
    expect(block->progress > before, "the threads of a block do not wait for each other for ever");
  }
}

}  // namespace

std::shared_ptr<void> guarded_memory(size_t bytes, size_t alignment) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t used = round_up(static_cast<int64_t>(bytes), static_cast<int64_t>(alignment));
  const int64_t length = round_up(used, page) + (2 * page);
  auto* pages =
      static_cast<std::byte*>(mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  expect(pages != MAP_FAILED &&
             mprotect(pages + page, length - (2 * page), PROT_READ | PROT_WRITE) == 0,
         "memory is mapped");
  std::memset(pages + page, 0xff, length - (2 * page));
  return {pages + length - page - used, [=](void*) { munmap(pages, length); }};
}

void run_grid(void* kernel, const void* arguments, int blocks, int threads, int shared_bytes) {
  constexpr int kMostSharedBytes = 227 << 10;
  expect(threads <= kMostThreads && shared_bytes <= kMostSharedBytes,
         "a block fits a multiprocessor");
  const std::shared_ptr<std::byte> stacks =
      allocate_bytes(static_cast<int64_t>(threads * kStackBytes));
  const std::shared_ptr<void> shared = guarded_memory(shared_bytes, 16);
  const auto state = std::make_unique<Block>();
  block = state.get();
  block->kernel = reinterpret_cast<KernelFunction>(kernel);
  block->arguments = arguments;
  block->fibers.resize(threads);
  block->current = {.blocks = blocks,
                    .shared = static_cast<unsigned char*>(shared.get()),
                    .pause = give_way,
                    .note_progress = [] { ++block->progress; },
                    .sync_warp = [] { meet(block->warps[block->current.thread / 32], 32); },
                    .sync = [](int barrier, int count) { meet(block->barriers[barrier], count); }};
  for (int i = 0; i < threads; ++i) start_fiber(i, stacks.get() + (i * kStackBytes));
  // Backwards, so that a kernel that counts on the order of blocks fails.
  for (int i = blocks - 1; i >= 0; --i) {
    std::memset(shared.get(), 0xff, shared_bytes);
    block->current.block = i;
    run_block(threads);
  }
}

}  // namespace cuboid::test
