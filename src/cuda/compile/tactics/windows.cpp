#include "cuda/compile/tactics/windows.hpp"

namespace cuboid::cuda {

bool Geometry::overhangs(int axis) const {
  const WindowAxis& along = window[axis];
  const Dim past_end =
      ((out[axis] - 1) * along.stride) + along.span() - along.pad_before - in[axis];
  return along.pad_before != 0 || past_end.upper_bound().value_or(1) > 0;
}

std::vector<int64_t> Geometry::each(int64_t WindowAxis::* attribute) const {
  std::vector<int64_t> values;
  for (const WindowAxis& axis : window) values.push_back(axis.*attribute);
  return values;
}

Geometry geometry_of(const Shape& x, const Shape& y, const Window& window) {
  Geometry geometry{x[0], {x.begin() + 1, x.end() - 1}, {y.begin() + 1, y.end() - 1}, window};
  for (WindowAxis& axis : geometry.window) {
    if (axis.size == 1) axis.dilation = 1;
  }
  while (geometry.rank() < 3) {
    geometry.in.insert(geometry.in.begin(), 1);
    geometry.out.insert(geometry.out.begin(), 1);
    geometry.window.insert(geometry.window.begin(), WindowAxis{});
  }
  return geometry;
}

void define_window(KernelSource& source, const Geometry& geometry, bool is_transposed) {
  std::vector<Dim> pads;
  std::vector<int64_t> overhangs;
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    pads.push_back(geometry.window[axis].pad_before);
    overhangs.push_back(geometry.overhangs(axis) ? 1 : 0);
    source.needs_int32(geometry.window[axis].span());
  }
  source.constant("kRank", geometry.rank());
  source.constant("kTaps", tap_count(geometry.window));
  source.flag("kPointwise", geometry.is_pointwise());
  source.flag("kTransposed", is_transposed);
  source.table("size", geometry.each(&WindowAxis::size));
  source.table("stride", geometry.each(&WindowAxis::stride));
  source.table("dilation", geometry.each(&WindowAxis::dilation));
  source.table("overhangs", overhangs);
  source.extents("pad", pads);
  source.extents("in", geometry.in);
  source.extents("out", geometry.out);
  source.size("samples", geometry.samples);
  source.size("voxels", element_count(geometry.in));
}

}  // namespace cuboid::cuda
