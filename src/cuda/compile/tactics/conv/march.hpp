#pragma once

#include "cuda/compile/tactics/conv/conv_problem.hpp"

namespace cuboid::cuda {

// How tiles of a plane are dealt out to persistent blocks; see march.cuh.
class March {
 public:
  struct Tiling {
    int64_t tile_h = 0;
    int64_t tile_w = 0;
    int64_t filter_tiles = 0;
    int64_t blocks_per_multiprocessor = 0;
  };
  March(const Setting& setting, const Geometry& geometry, const Tiling& tiling);

  // The output planes that are in progress at once, and the input planes that each step brings.
  static int64_t slots(const Window& window);
  static int64_t phases(const Window& window);
  static bool can_walk(const Window& window);

  const Dim& workers() const { return workers_; }
  Dim blocks() const { return geometry_.samples * workers_ * tiling_.filter_tiles; }
  // How many planes a worker takes, with those that start a stretch.
  double typical_planes() const;
  // Whether no tile reaches past the output.
  bool fills_tiles() const;
  void define(KernelSource& source) const;

 private:
  const Setting& setting_;
  const Geometry& geometry_;
  Tiling tiling_;
  Shape tiles_;
  Dim line_;
  Dim workers_;
};

constexpr const char* kCannotWalk = "it takes a stride or a dilation on an axis, not both";

// A window that is one voxel within the plane sees the plane as a line, which is cut into rows of
// `width` so that no tile is wasted on a ragged edge.
ConvProblem with_plane_as_rows(ConvProblem problem, int64_t width);

}  // namespace cuboid::cuda
