#include "import/common/computed_slice.hpp"

#include <algorithm>
#include <map>

#include "import/common/counts.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/common/run_facts.hpp"
#include "import/common/symbolic.hpp"
#include "ir/op_traits.hpp"

namespace cuboid::importer {
namespace {

// Repeats the integer arithmetic behind a few numbers, with a new symbol for each that comes from
// data. What it finds is only a guess, which the run must check.
class Tracer {
 public:
  explicit Tracer(GraphBuilder& builder) : builder_(builder) {
    for (const std::string& name : builder.graph().signature().symbols)
      scratch_.graph().add_symbol(name);
    first_unknown_ = static_cast<int>(builder.graph().signature().symbols.size());
  }

  Shape dims(Value list) {
    Shape values;
    const Ratios ratios = traced(list, 0).ratios().value();
    for (const Ratio& ratio : ratios) values.push_back(ratio.numerator);
    return values;
  }
  bool is_known(const Dim& dim) const { return !has_symbol(dim, first_unknown_, INT32_MAX); }

 private:
  static constexpr int kDeepest = 32;
  static constexpr int64_t kMostElements = 64;

  static bool is_traceable(const TensorType& type) {
    return (type.element == DType::kI64 || type.element == DType::kI32) && is_static(type.shape) &&
           element_count(type.shape).value() <= kMostElements;
  }

  Value traced(Value x, int depth) {
    if (const auto found = traced_.find(x.id()); found != traced_.end()) return found->second;
    std::optional<Value> result;
    if (!x.ratios() && depth < kDeepest)
      result = repeated(builder_.graph().producer(x.id()), depth);
    return traced_.emplace(x.id(), result && result->ratios() ? *result : leaf(x)).first->second;
  }

  std::optional<Value> repeated(const Node& node, int depth) {
    if (node.as<Map>() == nullptr && !has_role(node, kMoves)) return std::nullopt;
    std::vector<Value> inputs;
    for (const ValueId input : node.inputs) {
      if (!is_traceable(builder_.graph().type(input))) return std::nullopt;
      inputs.push_back(traced({builder_, input}, depth + 1));
    }
    return scratch_.add(node.op, inputs);
  }

  Value leaf(Value x) {
    constexpr int64_t kLowest = -(int64_t{1} << 30);  // a symbol is positive, and data need not be
    const std::optional<Ratios> known = x.ratios();
    Shape values;
    for (int64_t i = 0; i < element_count(x.shape()).value(); ++i) {
      values.push_back(known ? (*known)[i].numerator
                             : Dim::symbol(scratch_.graph().add_symbol("data")) + kLowest);
    }
    return cast(scratch_.dim_values(values, evaluate(x.shape(), {})), x.type());
  }

  GraphBuilder& builder_;
  GraphBuilder scratch_;
  int first_unknown_ = 0;
  std::map<ValueId, Value> traced_;
};

// Counted from the start, and limited to [lowest, extent + from_end].
Value clamped(Value list, int index, const Dim& extent, int lowest, int from_end) {
  const Value given = cast(reshape(slice_axis(list, 0, index, 1), {}), DType::kI64);
  return map(given, list.builder().dim_scalar(extent), [&](Scalar at, Scalar length) {
    return (at < 0)
        .select(at + length, at)
        .apply(ScalarOp::kMax, lowest)
        .apply(ScalarOp::kMin, length + from_end);
  });
}

}  // namespace

Value computed_slice(Value x, Value starts, Value ends, const std::vector<int>& axes,
                     const Extents& steps) {
  GraphBuilder& builder = x.builder();
  for (const Value& list : {starts, ends}) {
    if ((list.type() != DType::kI64 && list.type() != DType::kI32) ||
        list.shape() != Shape{std::ssize(axes)} || steps.size() != axes.size()) {
      fail("its starts, ends, axes and steps must be lists of integers, of one length");
    }
  }
  Tracer tracer(builder);
  const Shape firsts = tracer.dims(starts);
  const Shape lasts = tracer.dims(ends);
  for (int i = 0; i < std::ssize(axes); ++i) {
    const Dim extent = x.extent(axes[i]);
    if (steps[i] == 0) fail("a slice's step must not be 0");
    const int64_t step = std::clamp<int64_t>(steps[i], -INT32_MAX, INT32_MAX);
    const int edge = step > 0 ? 0 : -1;
    const Value first = clamped(starts, i, extent, 0, edge);
    const Value count =
        map(first, clamped(ends, i, extent, edge, edge), [&](Scalar begin, Scalar end) {
          const auto stride = static_cast<double>(std::abs(step));
          return ((step > 0 ? end - begin : begin - end).apply(ScalarOp::kMax, 0) + (stride - 1)) /
                 stride;
        });

    std::optional<Dim> size;
    if (tracer.is_known(firsts[i]) && tracer.is_known(lasts[i])) {
      size = python_range(builder, extent, firsts[i], lasts[i], step).count;
    } else if (!tracer.is_known(firsts[i]) && !tracer.is_known(lasts[i])) {
      const Dim span = ceil_div(lasts[i] - firsts[i], step);
      // Under a count, the end is as likely to be a limit as a size.
      if (tracer.is_known(span) && !is_counted(builder, extent) &&
          span.upper_bound().value_or(1) > 0 && (extent - span).upper_bound().value_or(0) >= 0)
        size = max(span, 0);
    }
    if (size) {
      check_at_run(binary(ScalarOp::kEqual, count, builder.dim_scalar(*size)),
                   text("the {} items that it takes along axis {} must lie inside its input",
                        builder.describe(*size), axes[i]));
    }
    if (size || step != 1 || !is_filled_with(first, 0)) {
      const Value at = map(iota(builder, size.value_or(ceil_div(extent, std::abs(step)))), first,
                           count, [&](Scalar index, Scalar begin, Scalar n) {
                             const Scalar position = begin + (index * static_cast<double>(step));
                             return (index < n).select(position, index.number(0));
                           });
      x = take(x, at, axes[i]);
    }
    if (!size) x = first_items(x, axes[i], count);
  }
  return x;
}

}  // namespace cuboid::importer
