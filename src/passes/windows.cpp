// What a window's attributes can express, and windows that need not be windows.
#include <algorithm>
#include <limits>

#include "ir/quantised.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

struct Border {
  ValueId x = 0;
  Window window;  // with the Pad's amounts added to its own
  double fill = 0;
  Origin origin;
};

// The Pad that makes `padded`, if it fills only spatial axes, with a constant.
std::optional<Border> border_of(const Rewriter& edit, ValueId padded, Window window) {
  const auto pad = edit.producer<Pad>(padded);
  if (!pad || pad->op.mode != Pad::Mode::kConstant) return std::nullopt;
  const Tensor* fill = edit.constant(pad->inputs[1]);
  const Shape& before = pad->op.before;
  const Shape& after = pad->op.after;
  if (fill == nullptr || element_count(edit.shape(pad->inputs[0])) == 0) return std::nullopt;
  if (before.front() != 0 || after.front() != 0 || before.back() != 0 || after.back() != 0) {
    return std::nullopt;
  }
  for (size_t i = 0; i < window.size(); ++i) {
    window[i].pad_before = window[i].pad_before + before[i + 1];
    window[i].pad_after = window[i].pad_after + after[i + 1];
  }
  return Border{pad->inputs[0], std::move(window), fill->real(0), {.names = pad->origin.names}};
}

// conv(pad(x, 0)) == conv(x) with a wider border. Among levels, 0 is the zero point.
Replacement fold_pad_into_conv(Rewriter& edit, const Node& node, Conv conv) {
  const Node centring = edit.graph().producer(node.inputs[0]);
  const std::optional<Levels> levels = centred_levels(edit.graph(), centring);
  auto border = border_of(edit, levels ? levels->value : node.inputs[0], conv.window);
  if (!border || border->fill != (levels ? static_cast<double>(levels->zero_point) : 0)) return {};
  if (levels) border->x = edit.add(centring.op, {border->x}, centring.origin);
  conv.window = border->window;
  return {edit.add(conv, {border->x, node.inputs[1]}, merged(border->origin, node.origin))};
}

bool always_meets_input(const Window& window) {
  return std::all_of(window.begin(), window.end(), [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.pad_before.upper_bound().value_or(INT64_MAX) < axis.size &&
           axis.pad_after.upper_bound().value_or(INT64_MAX) < axis.size;
  });
}

// A pool's pads are all zeros or all skipped, so the Pad must be of the kind that they are.
Replacement fold_pad_into_pool(Rewriter& edit, const Node& node, Pool pool) {
  const auto border = border_of(edit, node.inputs[0], pool.window);
  if (!border) return {};
  const DType type = edit.element(border->x);
  const bool is_lowest = border->fill == -std::numeric_limits<double>::infinity() ||
                         (type == DType::kI8 && border->fill == INT8_MIN);
  // Signed levels are pooled fastest with their pads written out.
  const bool zeros = border->fill == 0 && type != DType::kI8;
  const bool skipped =
      pool.kind == Pool::Kind::kMax && always_meets_input(border->window) && is_lowest;
  if (!zeros && !skipped) return {};
  if (has_padding(pool.window) && pool.kind != Pool::Kind::kSum && pool.pads_are_zeros != zeros) {
    return {};
  }
  // With ceil_mode, a last window that starts in the Pad would now be dropped.
  for (size_t i = 0; i < pool.window.size() && pool.ceil_mode; ++i) {
    const Dim extent = output_extent(border->window[i], edit.shape(border->x)[i + 1], true);
    if (extent != edit.result_type(node).shape[i + 1]) return {};
  }
  pool.window = border->window;
  pool.pads_are_zeros = zeros;
  return {edit.add(pool, {border->x}, merged(border->origin, node.origin))};
}

Reduce::Kind reduction_of(Pool::Kind kind) {
  if (kind == Pool::Kind::kMax) return Reduce::Kind::kMax;
  return kind == Pool::Kind::kMean ? Reduce::Kind::kMean : Reduce::Kind::kSum;
}

}  // namespace

Replacement fold_pads(Rewriter& edit, const Node& node) {
  if (const auto* conv = node.as<Conv>()) return fold_pad_into_conv(edit, node, *conv);
  if (const auto* pool = node.as<Pool>()) return fold_pad_into_pool(edit, node, *pool);
  return {};
}

// A pool that takes each axis either whole or not at all is a reduction.
Replacement whole_pool_to_reduce(Rewriter& edit, const Node& node) {
  const auto* pool = node.as<Pool>();
  if (pool == nullptr || has_padding(pool->window)) return {};
  Reduce reduce{.kind = reduction_of(pool->kind)};
  for (int i = 0; i < std::ssize(pool->window); ++i) {
    const WindowAxis& axis = pool->window[i];
    if (axis.size == 1 && axis.stride == 1) continue;
    if (axis.dilation != 1 || edit.shape(node.inputs[0])[i + 1] != axis.size) return {};
    reduce.axes.push_back(i + 1);
  }
  if (reduce.axes.empty()) return node.inputs;
  return {edit.add(reduce, node.inputs, node.origin)};
}

}  // namespace cuboid::passes
