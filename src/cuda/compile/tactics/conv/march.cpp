#include "cuda/compile/tactics/conv/march.hpp"

#include <array>

#include "base/checked.hpp"

namespace cuboid::cuda {

March::March(const Setting& setting, const Geometry& geometry, const Tiling& tiling)
    : setting_(setting), geometry_(geometry), tiling_(tiling) {
  const std::array<int64_t, 3> tile = {1, tiling.tile_h, tiling.tile_w};
  for (int axis = 0; axis < 3; ++axis)
    tiles_.push_back(ceil_div(geometry.out[axis], geometry.window[axis].dilation * tile[axis]));
  line_ = element_count(tiles_) * element_count(geometry.each(&WindowAxis::dilation));
  const Dim room = floor_div(setting.multiprocessors() * tiling.blocks_per_multiprocessor,
                             geometry.samples * tiling.filter_tiles);
  workers_ = max(min(room, line_), 1);
}

int64_t March::slots(const Window& window) { return ceil_div(window[0].size, window[0].stride); }

int64_t March::phases(const Window& window) { return std::min(window[0].size, window[0].stride); }

bool March::can_walk(const Window& window) {
  return std::ranges::none_of(
      window, [](const WindowAxis& axis) { return axis.stride > 1 && axis.dilation > 1; });
}

double March::typical_planes() const {
  const Window& window = geometry_.window;
  const double share = real(ceil_div(setting_.typical(line_), setting_.typical(workers_)));
  const double lead = real(slots(window) - 1);
  const double padding = real(setting_.typical(window[0].pad_before)) * 2 / real(phases(window));
  return share + lead + (share / real(setting_.typical(tiles_[0])) * std::max(lead - padding, 0.0));
}

bool March::fills_tiles() const {
  return geometry_.each(&WindowAxis::dilation) == Extents(3, 1) &&
         geometry_.out[1].is_multiple_of(tiling_.tile_h) &&
         geometry_.out[2].is_multiple_of(tiling_.tile_w);
}

void March::define(KernelSource& source) const {
  source.constant("kTileH", tiling_.tile_h);
  source.constant("kTileW", tiling_.tile_w);
  source.constant("kFilterTiles", tiling_.filter_tiles);
  source.constant("kSlots", slots(geometry_.window));
  source.constant("kPhases", phases(geometry_.window));
  source.extents("tiles", tiles_);
  source.extent("workers", workers_);
  source.size("line", line_);
}

ConvProblem with_plane_as_rows(ConvProblem problem, int64_t width) {
  Geometry& geometry = problem.geometry;
  const Dim area = geometry.in[1] * geometry.in[2];
  if (is_pointwise({geometry.window[1], geometry.window[2]}) && area.is_multiple_of(width) &&
      !problem.interleave && !problem.pools_planes) {
    geometry.in[1] = geometry.out[1] = floor_div(area, width);
    geometry.in[2] = geometry.out[2] = width;
  }
  return problem;
}

}  // namespace cuboid::cuda
