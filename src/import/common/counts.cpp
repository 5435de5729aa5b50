#include "import/common/counts.hpp"

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/run_facts.hpp"

namespace cuboid::importer {
namespace {

size_t requirement_count(GraphBuilder& builder) {
  return builder.graph().signature().requirements.size();
}

Scalar chosen(Scalar condition, Scalar then, Scalar otherwise) {
  return condition.select(then, otherwise);
}

}  // namespace

bool is_counted(GraphBuilder& builder, const Dim& dim) {
  return builder.run_facts().is_counted(dim);
}

Value first_items(Value x, int axis, Value count) {
  GraphBuilder& builder = x.builder();
  return unchecked(builder, [&] {
    if (const auto known = count.ratios()) return slice_axis(x, axis, 0, known->front().numerator);
    RunFacts& facts = builder.run_facts();
    const int symbol = builder.graph().add_symbol(text("count{}", facts.counts.size()));
    if (facts.counts.empty()) facts.first_symbol = symbol;
    facts.counts.push_back({count.id(), x.extent(axis)});
    return slice_axis(x, axis, 0, Dim::symbol(symbol) - 1);
  });
}

// A stable partition, so that no two elements contend for a slot.
Value true_positions(Value mask) {
  GraphBuilder& builder = mask.builder();
  // Two reads of one mask then have one count, whose agreement needs no check.
  std::map<ValueId, ValueId>& known = builder.run_facts().selections;
  if (const auto found = known.find(mask.id()); found != known.end())
    return {builder, found->second};

  const Dim length = element_count(mask.shape());
  const Value flags = reshape(cast(cast(mask, DType::kBool), DType::kI64), {length});
  const Value total = reduce(flags, Reduce::Kind::kSum, {0}, false);
  const Value positions = iota(builder, length);
  const Value slots = map_all(
      {flags, builder.add(Cumulate{.exclusive = true}, {flags}), positions, total},
      [](std::span<const Scalar> x) { return (x[0] > 0).select(x[1], x[3] + x[2] - x[1]); });
  const Value result = first_items(builder.add(Scatter{}, {positions, slots, positions}), 0, total);
  known[mask.id()] = result.id();
  return result;
}

void check_at_run(Value holds, std::string_view what) {
  GraphBuilder& builder = holds.builder();
  const Value all = reduce(holds, Reduce::Kind::kMin, axis_range(0, holds.rank()), false);
  if (is_filled_with(all, 1)) return;
  builder.run_facts().checks.push_back({all.id(), text("{}: {}", builder.origin_text(), what)});
}

Value unchecked(GraphBuilder& builder, const std::function<Value()>& add_nodes) {
  const size_t first = requirement_count(builder);
  const Value result = add_nodes();
  if (!builder.run_facts().counts.empty())
    builder.run_facts().proven.push_back({first, requirement_count(builder)});
  return result;
}

void add_branch(Value is_taken, const std::function<void()>& add_nodes) {
  GraphBuilder& builder = is_taken.builder();
  RunFacts& facts = builder.run_facts();
  RunFacts::Branch branch{is_taken.id(),
                          {builder.graph().nodes().size()},
                          {requirement_count(builder)},
                          {facts.checks.size()}};
  add_nodes();
  branch.nodes.end = builder.graph().nodes().size();
  branch.requirements.end = requirement_count(builder);
  branch.checks.end = facts.checks.size();
  facts.branches.push_back(branch);
}

Value either(Value is_first, Value first, Value second) {
  GraphBuilder& builder = is_first.builder();
  const Shape a = first.shape();
  const Shape b = second.shape();
  Shape widest;
  for (size_t axis = 0; axis < a.size(); ++axis) widest.push_back(max(a[axis], b[axis]));
  const auto widened = [&](Value x) {
    if (x.shape() == widest) return x;
    Shape after;
    for (int axis = 0; axis < x.rank(); ++axis) after.push_back(widest[axis] - x.extent(axis));
    return builder.add(Pad{Pad::Mode::kConstant, Shape(x.rank(), 0), after},
                       {x, builder.scalar(0, x.type())});
  };
  Value result =
      unchecked(builder, [&] { return map(is_first, widened(first), widened(second), chosen); });
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (a[axis] == b[axis]) continue;
    result = first_items(
        result, axis,
        map(is_first, builder.dim_scalar(a[axis]), builder.dim_scalar(b[axis]), chosen));
  }
  return result;
}

}  // namespace cuboid::importer
