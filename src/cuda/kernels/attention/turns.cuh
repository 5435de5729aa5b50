#pragma once

// On Hopper, warpgroups that do a part of their work one after the other, round and round.
template <int kCount>
struct Turns {
  u64 barriers[kCount];

  // By the block's first threads, before its first barrier.
  DEVICE void init() {
    if (thread_index() < kCount) init_barrier(&barriers[thread_index()], 4);
  }
  // `taken` counts the turns that this warpgroup has had.
  DEVICE void await(int number, int taken) {
    await_phase(&barriers[number], (taken + (number == 0)) & 1);
  }
  DEVICE void pass_on(int number) {
    if (thread_index() % 32 == 0) arrive(&barriers[number + 1 == kCount ? 0 : number + 1]);
  }
};
