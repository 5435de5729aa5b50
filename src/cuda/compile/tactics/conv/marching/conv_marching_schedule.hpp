#pragma once

#include <vector>

#include "base/checked.hpp"
#include "cuda/compile/tactics/conv/conv_problem.hpp"
#include "cuda/compile/tactics/conv/hopper.hpp"
#include "cuda/compile/tactics/conv/march.hpp"

namespace cuboid::cuda {

// How the producers get a plane that the copy engine does not put in place.
enum class Feed : uint8_t {
  kPlain,
  kRelayed,  // the copy engine loads what the prologue takes
  kGathered  // from the problem's blocks
};

// The problem's depth axis, and its plane of a tile in shared memory; see conv_marching.cuh.
struct MarchingSchedule {
  int64_t tile_h = 0;
  int64_t tile_w = 0;
  int64_t consumers = 0;
  int64_t producers = 0;
  int64_t filters = 0;  // of a block, per group
  int64_t blocks_per_multiprocessor = 0;
  int64_t chunk_vectors = 1;  // more than one: the copy engine loads, into swizzled sheets
  Feed feed = Feed::kPlain;
  int64_t groups = 1;  // of a block

  bool passes_registers = false;
  int64_t relays = 0;
  int64_t teams = 1;  // of producers, which take turns
  int64_t slots = 0;
  int64_t phases = 0;
  int64_t vectors = 0;  // of a group
  int64_t loaded_vectors = 0;
  int64_t most_loads_together = 0;
  int64_t steps = 0;
  int64_t halo_h = 0;
  int64_t halo_w = 0;
  int64_t phase_w = 0;
  int64_t sheets = 0;
  int64_t sheet_units = 0;
  int64_t stages = 0;
  RegisterSplit registers;
  double estimate_us = 0;

  bool is_relayed() const { return feed == Feed::kRelayed; }
  bool gathers() const { return feed == Feed::kGathered; }
  int64_t columns() const { return slots * filters; }
  int64_t patches() const { return tile_h * tile_w / 64 / consumers; }
  int64_t products() const { return patches() * groups; }
  int64_t voxels_per_load() const { return 128 * producers / teams / loaded_vectors; }
  int64_t loads() const {
    return chunk_vectors > 1 ? 1 : ceil_div(halo_h * halo_w, voxels_per_load());
  }
  int64_t loads_together() const {
    return ceil_div(loads(), ceil_div(loads(), most_loads_together));
  }
  int64_t weight_units() const { return phases * steps * 2 * columns(); }  // of a group
  int64_t fixed_bytes() const {
    return (groups * ((16 * weight_units()) + (4 * consumers * filters * 8))) + 256;
  }
  int64_t stage_bytes() const { return 16 * sheets * sheet_units; }
  int64_t relay_bytes() const {
    return round_up(16 * loads() * voxels_per_load() * loaded_vectors, 128);
  }
  int64_t shared_bytes() const {
    return fixed_bytes() + (stages * stage_bytes()) +
           (is_relayed() ? (relays * relay_bytes()) + 128 : 0);
  }
};

inline int64_t step_along_w(const Window& window) { return window[2].stride * window[2].dilation; }

int64_t filter_tile_count(const ConvProblem& problem, const MarchingSchedule& s);
March march_of(const Setting& setting, const ConvProblem& problem, const MarchingSchedule& s);

// Those that fit a multiprocessor, with their estimates.
std::vector<MarchingSchedule> marching_schedules(const Setting& setting, const ConvProblem& problem,
                                                 Feed feed);

}  // namespace cuboid::cuda
