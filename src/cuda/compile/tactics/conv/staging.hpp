#pragma once

#include "cuda/compile/tactics/conv/conv_problem.hpp"

// What the tactics share whose kernels stage both sides of mma.sync; see staging.cuh.
namespace cuboid::cuda {

struct WarpTiles {
  int64_t warps = 0;
  int64_t across = 1;
  int64_t slices = 0;   // of 16 rows, per warp
  int64_t columns = 0;  // per warp
  int64_t stages = 2;
  int64_t blocks_per_multiprocessor = 1;
  double estimate_us = 0;

  int64_t threads() const { return 32 * warps; }
  int64_t tile_rows() const { return warps / across * slices * 16; }
  int64_t tile_columns() const { return across * columns; }
  int64_t sums() const { return slices * columns / 2; }
  // How many blocks of threads with so many registers fit a multiprocessor; 0 if a thread has too
  // many.
  int64_t blocks_by_registers(int64_t registers) const;
};

// What one block does in all its life.
struct BlockWork {
  bool is_of_integers = false;
  int64_t products = 0;  // mma.sync instructions
  int64_t matrix_loads = 0;
  int64_t copied_units = 0;  // into shared memory
  int64_t other_instructions = 0;
  int64_t barriers = 0;
  int64_t load_waits = 0;  // times that the whole block waits for memory
};

double mma_cycles(const Setting& setting, bool is_of_integers);
double estimate_us(const Setting& setting, const WarpTiles& tiles, int64_t blocks,
                   const BlockWork& work, double memory_us);

// Whether mma.sync is the best that this GPU has for the problem.
bool suits_staging(const Setting& setting, const ConvProblem& problem);

void define_warp_tiles(KernelSource& source, const WarpTiles& tiles, bool is_async);

}  // namespace cuboid::cuda
