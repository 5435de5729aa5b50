#pragma once

// Shared by the emulator and the kernels that it runs, which are compiled without any headers.

struct EmulatedThread {
  int thread;
  int block;
  int blocks;
  unsigned char* shared;
  unsigned* warp_slots;  // 8 words for each lane, to exchange values through
  void (*pause)();       // lets the other threads of the block run
  void (*note_progress)();
  void (*sync_warp)();
  void (*sync)(int barrier, int threads);  // 0 threads: all that still run
};

struct EmulatedMap {
  const unsigned char* base;
  unsigned long long strides_bytes[4];
  unsigned extents[5];
  short lower_corner[3];
  short upper_corner[3];
  short steps[5];
  short channels;
  short rows;
  short box_height;
  short swizzle_bytes;
  short element_bytes;  // 4: floats, which the copy rounds to TF32
};
