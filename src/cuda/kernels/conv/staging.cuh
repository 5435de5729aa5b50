#pragma once

// What the kernels share that stage both sides of mma.sync in shared memory. A warp sums kSlices
// slices of 16 rows by kColumns columns, and kWarpsAcross warps lie side by side.
// Layer: X, kAsync, kColumns, kRagged, kSlices, kStages, kWarpsAcross.
#include "conv/fragments.cuh"

typedef Layer::X X;
constexpr int kUnitLanes = 16 / sizeof(X);
constexpr int kSlices = Layer::kSlices, kColumns = Layer::kColumns, kBlocks = kColumns / 8;
constexpr int kWarpsAcross = Layer::kWarpsAcross, kWarpsDown = Layer::kThreads / 32 / kWarpsAcross;
constexpr int kTileColumns = kWarpsAcross * kColumns, kStages = Layer::kStages;
static_assert(kWarpsDown * kWarpsAcross * 32 == Layer::kThreads && kColumns % kGroupColumns == 0,
              "A tile must be whole warps by whole groups of columns.");
static_assert(Layer::kAsync ? kStages >= 2 : kStages == 2,
              "A ring must have two stages, or with cp.async two or more.");

DEVICE int lane_index() { return u32(thread_index()) % 32; }
DEVICE int warp_across() { return u32(thread_index()) / 32 % kWarpsAcross; }
DEVICE int warp_down() { return u32(thread_index()) / 32 / kWarpsAcross; }
DEVICE int next_slot(int slot) { return slot + 1 == kStages ? 0 : slot + 1; }

// One unit on its way into shared memory. Without cp.async it waits in registers until it lands.
struct Copy {
  Unit held;

  DEVICE void start(Unit* target, const void* source, int bytes) {
    if (Layer::kAsync) return start_copy(target, source, bytes);
    held = Unit{};
    if (bytes > 0) held = *static_cast<const Unit*>(source);
  }
  DEVICE void fill(Unit* target, const Unit& unit) { (Layer::kAsync ? *target : held) = unit; }
  // Channels from `count` on are padding.
  DEVICE void land(Unit* target, int count = kUnitLanes) {
    if (Layer::kAsync) return;
    if (Layer::kRagged) clear_padding<X>(held, count);
    *target = held;
  }
};

// The weights of one step. A lane points at one half of the step, in one of 16 columns.
struct WeightFragments {
  u32 words[2 * kBlocks];

  DEVICE static int lane_column() {
    return lane_index() % 8 + (kBlocks > 1 ? lane_index() / 16 * 8 : 0);
  }
  DEVICE static int lane_half() { return lane_index() / 8 % 2; }

  DEVICE void load(const Unit* own, int column_units) {
    static_assert(kBlocks == 1 || kBlocks % 2 == 0,
                  "A warp must have 8 columns, or a multiple of 16.");
    UNROLL
    for (int block = 0; block < kBlocks; block += 2)
      load_matrices<kBlocks == 1 ? 2 : 4>(words + 2 * block, own + 8 * block * column_units);
  }
  template <typename Sum>
  DEVICE void multiply(Sum* sums, const u32 (&a)[4]) const {
    UNROLL
    for (int block = 0; block < kBlocks; ++block)
      mma(X(), sums + 4 * block, a[0], a[1], a[2], a[3], words[2 * block], words[2 * block + 1]);
  }
};
