#include "cuda/compile/tactics/conv/border_bias.hpp"

#include <numeric>

#include "base/checked.hpp"

namespace cuboid::cuda {
namespace {

// Whether a tap meets padding at a kind of border, as mend_borders.cuh counts those.
bool is_cut(const Window& window, int64_t kind, int64_t tap) {
  for (auto axis = window.rbegin(); axis != window.rend(); ++axis) {
    const int64_t after = axis->pad_after.value() + 1;
    const int64_t cut = kind % ((axis->pad_before.value() + 1) * after);
    if (tap % axis->size < cut / after || tap % axis->size >= axis->size - (cut % after))
      return true;
    kind /= (axis->pad_before.value() + 1) * after;
    tap /= axis->size;
  }
  return false;
}

Tensor corrections(const Window& window, const Tensor& by_tap) {
  const int64_t filters = by_tap.extents()[0];
  const int64_t taps = by_tap.extents()[1];
  int64_t kinds = 1;
  for (const WindowAxis& axis : window)
    kinds *= (axis.pad_before.value() + 1) * (axis.pad_after.value() + 1);
  Tensor table(DType::kF32, {kinds, round_up(filters, kChannelPadding)});
  for (int64_t kind = 0; kind < kinds; ++kind) {
    float* row = table.mutable_data<float>() + (kind * table.extents()[1]);
    for (int64_t tap = 0; tap < taps; ++tap) {
      if (!is_cut(window, kind, tap)) continue;
      for (int64_t filter = 0; filter < filters; ++filter)
        row[filter] -= by_tap.data<float>()[(filter * taps) + tap];
    }
  }
  return table;
}

Kernel mend_kernel(const Geometry& geometry, const View& table, const View& y) {
  std::vector<int64_t> before;
  std::vector<int64_t> after;
  Shape faces;
  for (int axis = 0; axis < 3; ++axis) {
    before.push_back(geometry.window[axis].pad_before.value());
    after.push_back(geometry.window[axis].pad_after.value());
    Shape face = geometry.out;
    face[axis] = min(face[axis], before.back() + after.back());
    faces.push_back(element_count(face));
  }
  const Dim all_faces = faces[0] + faces[1] + faces[2];
  const Dim vectors = ceil_div(y.channels(), kChannelPadding);
  Expr sum;
  const int amount = sum.operand(0, DType::kF32);
  sum.apply(ScalarOp::kAdd, amount, sum.operand(1, DType::kF32));
  KernelSource source("conv/mend_borders.cuh");
  source.constant("kWidth", kChannelPadding);
  source.table("before", before);
  source.table("after", after);
  source.extents("out", geometry.out);
  source.sizes("face", faces);
  source.size("faces", all_faces);
  source.size("rows", geometry.samples * all_faces);
  source.size("vectors", vectors);
  source.size("table_pitch", table.channels());
  source.input("table", table);
  define_output(source, {y, {sum, {y}}}, kChannelPadding);
  return source.finish_items(geometry.samples * all_faces * vectors);
}

}  // namespace

BorderBias border_bias(const Setting& setting, const Geometry& geometry, const Tensor& by_tap,
                       const View& y) {
  const int64_t taps = by_tap.extents()[1];
  Extents row(y.rank(), 1);
  row.back() = by_tap.extents()[0];
  Tensor inner(DType::kF32, row);
  for (int64_t filter = 0; filter < inner.count(); ++filter) {
    const float* first = by_tap.data<float>() + (filter * taps);
    inner.set_real(filter, std::accumulate(first, first + taps, 0.0));
  }
  BorderBias bias{setting.workspace.constant(inner)};
  if (has_padding(geometry.window)) {
    const View table = setting.workspace.constant(corrections(geometry.window, by_tap));
    bias.mend.push_back(mend_kernel(geometry, table, y));
  }
  return bias;
}

}  // namespace cuboid::cuda
