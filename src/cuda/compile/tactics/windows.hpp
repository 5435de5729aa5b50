#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

// A window over a channels-last tensor, with unit axes put in front until there are at least three.
struct Geometry {
  Dim samples;
  Shape in;
  Shape out;
  Window window;

  int rank() const { return static_cast<int>(window.size()); }
  // Whether some tap of some output may lie outside the input on this axis.
  bool overhangs(int axis) const;
  bool is_pointwise() const { return cuboid::is_pointwise(window) && in == out; }
  std::vector<int64_t> each(int64_t WindowAxis::* attribute) const;
};

Geometry geometry_of(const Shape& x, const Shape& y, const Window& window);

// Defines what window.cuh needs, and samples() and voxels() of the input.
void define_window(KernelSource& source, const Geometry& geometry, bool is_transposed = false);

}  // namespace cuboid::cuda
