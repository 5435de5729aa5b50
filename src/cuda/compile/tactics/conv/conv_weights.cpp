#include "cuda/compile/tactics/conv/conv_weights.hpp"

#include <bit>
#include <cmath>
#include <numeric>

#include "base/checked.hpp"
#include "base/type_facts.hpp"

namespace cuboid::cuda {
namespace {

float rounded_to_tf32(float value) {
  constexpr uint32_t kDropped = (1 << 13) - 1;
  if (std::isnan(value)) return NAN;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + (kDropped / 2) + 1) & ~kDropped);
}

void convert(const float* source, int64_t count, DType type, bool is_tf32, std::byte* target) {
  if (type == DType::kF32) {
    auto* floats = reinterpret_cast<float*>(target);
    for (int64_t i = 0; i < count; ++i)
      floats[i] = is_tf32 ? rounded_to_tf32(source[i]) : source[i];
    return;
  }
  if (type == DType::kI8) {
    std::transform(source, source + count, reinterpret_cast<int8_t*>(target),
                   [](float whole) { return static_cast<int8_t>(whole); });
    return;
  }
  with_codec(type, [&]<typename T>(T, const FloatCodec& codec) {
    std::transform(source, source + count, reinterpret_cast<T*>(target), codec.narrow);
  });
}

View weight_rows(const Setting& setting, const ConvProblem& problem, ConvTacticBuilder& builder,
                 int64_t width) {
  if (!problem.constant_weights)
    return builder.as_rows(problem.weights, width, problem.operand_type());
  const int64_t lanes = channel_padding(problem.operand_type());
  const int64_t vectors = ceil_div(problem.channels.value(), lanes);
  const int64_t taps = problem.taps();
  const int64_t rows = problem.constant_weights->extents()[0] * taps;
  const View units = packed_weights(
      setting, problem, "rows", rows * vectors,
      [=](int64_t i) { return WeightUnit{i / vectors / taps, i / vectors % taps, i % vectors}; },
      lanes);
  return *reshaped(units, {rows, vectors * lanes});
}

}  // namespace

View packed_weights(const Setting& setting, const ConvProblem& problem, const std::string& layout,
                    int64_t count, std::function<WeightUnit(int64_t)> unit_at, int64_t lanes) {
  if (const auto known = problem.packed->find(layout); known != problem.packed->end())
    return known->second;
  const DType type = problem.zero_point ? DType::kI8 : problem.operand_type();
  const bool is_tf32 = problem.arithmetic.tf32 && setting.device.has_mma(type);
  auto pack = [=, weights = *problem.constant_weights, unit_at = std::move(unit_at)] {
    const Extents& extents = weights.extents();
    const int64_t unit_bytes = lanes * size_bytes(type);
    std::vector<std::byte> bytes(count * unit_bytes);
    for (int64_t i = 0; i < count; ++i) {
      const WeightUnit unit = unit_at(i);
      const int64_t channel = unit.vector * lanes;
      if (unit.filter < 0 || unit.filter >= extents[0] || channel >= extents[2]) continue;
      convert(
          weights.data<float>() + (((unit.filter * extents[1]) + unit.tap) * extents[2]) + channel,
          std::min(lanes, extents[2] - channel), type, is_tf32, &bytes[i * unit_bytes]);
    }
    return Bytes(std::move(bytes));
  };
  return (*problem.packed)[layout] =
             setting.workspace.lazy_constant(type, {count, lanes}, std::move(pack));
}

void subtract_zero_point(const Setting& setting, ConvProblem& problem) {
  if (problem.zero_point.value_or(0) == 0) return;
  const int64_t depth = problem.taps() * problem.channels.value();
  Extents row(problem.output.target.rank(), 1);
  row.back() = problem.filters.value();
  Tensor excess(DType::kI32, row);
  for (int64_t filter = 0; filter < excess.count(); ++filter) {
    const float* weights = problem.constant_weights->data<float>() + (filter * depth);
    excess.set_real(filter,
                    real(*problem.zero_point) * std::accumulate(weights, weights + depth, 0.0));
  }
  Fused& fused = problem.output.fused;
  Expr expr;
  std::vector<int> operands = {expr.operand(0, DType::kI32)};
  for (const View& view : fused.operands)
    operands.push_back(expr.operand(static_cast<int>(operands.size()), arithmetic_type(view.type)));
  const int last = expr.operand(static_cast<int>(operands.size()), DType::kI32);
  operands[0] = expr.cast(expr.apply(ScalarOp::kSub, operands[0], last), DType::kF32);
  fused.expr = fused.expr.empty() ? expr : expr.simplified(expr.splice(fused.expr, operands));
  fused.operands.push_back(setting.workspace.constant(excess));
}

Segments define_matrices(KernelSource& source, const Setting& setting, const ConvProblem& problem,
                         ConvTacticBuilder& builder, int64_t width, bool segment_per_sample) {
  const View weights = weight_rows(setting, problem, builder, width);
  const View& x = builder.x();
  Segments segments{1, problem.rows()};
  if (problem.batch) {
    segments = {problem.geometry.samples, element_count(problem.geometry.out)};
    const auto define = [&](std::string_view name, const View& view) {
      Shape shape = *problem.batch;
      shape.insert(shape.end(), view.shape.end() - 2, view.shape.end());
      source.offsets(name, *problem.batch, broadcast(view, shape).strides_elems);
    };
    define("x_offset", x);
    define("weights_offset", weights);
    source.size("weights_pitch", weights.strides_elems[weights.rank() - 2]);
  } else {
    if (segment_per_sample)
      segments = {problem.geometry.samples, element_count(problem.geometry.out)};
    source.offsets("x_offset", {segments.count},
                   {element_count(problem.geometry.in) * *row_pitch(x)});
    source.offsets("weights_offset", {}, {});
    source.size("weights_pitch", *row_pitch(weights));
  }
  const Dim vectors = ceil_div(problem.channels, width);
  source.input("weights", weights);
  source.constant("kGroups", problem.groups);
  source.flag("kRagged", !problem.channels.is_multiple_of(width));
  source.extent("channels", problem.channels);
  source.extent("filters", problem.filters);
  source.extent("vectors", vectors);
  source.needs_int32(vectors * problem.taps());
  source.size("segments", segments.count);
  source.size("rows", segments.rows);
  return segments;
}

}  // namespace cuboid::cuda
