// What quantisation-aware training leaves in a graph. It is computed in floating point.
#include <array>
#include <cmath>
#include <limits>

#include "import/common/activations.hpp"
#include "import/common/contraction.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

using enum ScalarOp;

double level_count(int64_t bits) {
  if (bits < 2 || bits > 16) refuse(text("it has {} bits, and 2 to 16 are supported", bits));
  return std::ldexp(1, static_cast<int>(bits));
}

Scalar round_half_up(Scalar x) { return (x + 0.5).apply(kFloor); }

// The range is first nudged so that 0 is one of its levels.
void import_fake_quant(Call& call) {
  GraphBuilder& builder = call.builder();
  const bool has_inputs = !call.is("FakeQuantWithMinMaxArgs");
  const Value low = has_inputs ? call.input(1) : builder.scalar(call.real("min", -6), DType::kF32);
  const Value high = has_inputs ? call.input(2) : builder.scalar(call.real("max", 6), DType::kF32);
  const double first = call.flag("narrow_range") ? 1 : 0;
  const double last = level_count(call.integer("num_bits", 8)) - 1;
  const Value scale = map(low, high, [&](Scalar a, Scalar b) { return (b - a) / (last - first); });
  const Value start = map(low, scale, [&](Scalar a, Scalar step) {
    const Scalar zero_point = round_half_up(clamp(a.number(first) - (a / step), first, last));
    return (a.number(first) - zero_point) * step;
  });
  call.add_result(map(call.input(0), start, scale, [&](Scalar x, Scalar a, Scalar step) {
    const Scalar level = clamp(round_half_up((x - a) * reciprocal(step)), 0, last - first);
    return step.apply(kEqual, 0).select(step, (level * step) + a);
  }));
}

// The scale is the largest that keeps both ends of the range among the levels.
void import_quantize_and_dequantize(Call& call) {
  const Value x = call.input(0);
  const bool is_v3 = call.is("QuantizeAndDequantizeV3");
  const double levels =
      level_count(is_v3 ? call.constant_integer(3, "num_bits") : call.integer("num_bits", 8));
  const bool is_narrow = call.flag("narrow_range");
  const bool is_signed = call.flag("signed_input", true);
  const double first = is_signed ? (-levels / 2) + (is_narrow ? 1 : 0) : 0;
  const double last = (is_signed ? levels / 2 : levels) - 1;
  const std::string_view mode = call.string("round_mode", "HALF_TO_EVEN");
  if (mode != "HALF_TO_EVEN" && mode != "HALF_UP") call.refuse_attribute("round_mode", mode);

  const int64_t axis = call.integer("axis", -1);  // -1 means none
  std::vector<int> other_axes = axis_range(0, x.rank());
  if (axis != -1) other_axes.erase(other_axes.begin() + checked_axis(axis, x.rank()));
  const auto bound = [&](int index, Reduce::Kind kind) {
    if (!call.flag("range_given", is_v3)) return reduce(x, kind, other_axes);
    return axis == -1 ? call.input(index)
                      : along_axis(call.input(index), static_cast<int>(axis), x.rank());
  };
  const Value scale =
      map(bound(1, Reduce::Kind::kMin), bound(2, Reduce::Kind::kMax), [&](Scalar low, Scalar high) {
        const auto limit = [](Scalar end, double level) {
          return (end * level > 0)
              .select(end.number(level) / end, end.number(std::numeric_limits<float>::max()));
        };
        return limit(low, first).apply(kMin, limit(high, last));
      });
  call.add_result(map(x, scale, [&](Scalar v, Scalar factor) {
    const Scalar level = clamp(v * factor, first, last);
    return (mode == "HALF_UP" ? round_half_up(level) : level.apply(kRound)) / factor;
  }));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
     import_fake_quant},
    {"QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4",
     import_quantize_and_dequantize},
});

}  // namespace

OpList quantisation_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
