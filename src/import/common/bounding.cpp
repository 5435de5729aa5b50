#include "import/common/bounding.hpp"

#include <algorithm>
#include <limits>

#include "import/common/contraction.hpp"
#include "import/common/counts.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/padded.hpp"
#include "ir/scan.hpp"

namespace cuboid::importer {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <typename T, typename... Ops>
constexpr bool kIsAnyOf = (std::is_same_v<T, Ops> || ...);

// Dims that the types of a node's values may not show.
Shape hidden_dims(const Node& node) {
  if (const auto* values = node.as<DimValues>()) return values->values;
  if (const auto* pad = node.as<Pad>()) return pad->before;
  Shape dims;
  if (const auto* slice = node.as<Slice>()) {
    for (const Slice::Range& range : slice->ranges) dims.push_back(range.start);
  }
  return dims;
}

std::optional<Value> both(std::optional<Value> a, std::optional<Value> b) {
  if (a && b) return binary(ScalarOp::kAnd, *a, *b);
  return a ? a : b;
}

class Bounding {
 public:
  Bounding(const Graph& graph, const RunFacts& facts)
      : graph_(graph),
        facts_(facts),
        values_(graph.value_count()),
        padding_(facts, out_, values_) {}

  Graph run(std::vector<ImportProblem>& problems) {
    add_inputs();
    const std::vector<bool> is_needed = needed_nodes();
    for (id_ = 0; id_ < graph_.nodes().size(); ++id_) {
      if (!is_needed[id_] || node().as<Input>() != nullptr || !is_ready()) continue;
      out_.set_origin(node().origin.to_text(), std::string(name_of(node().op)));
      out_.set_precision(node().origin.precision);
      try {
        add_node();
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::kInternal) throw;
        problems.push_back(problem_of(error));
      }
    }
    if (problems.empty()) add_outputs();
    return std::move(out_.graph());
  }

 private:
  using Values = std::vector<Value>;
  using Part = RunFacts::Span RunFacts::Branch::*;

  const Node& node() const { return graph_.nodes()[id_]; }
  const Shape& result_shape() const { return graph_.shape(node().outputs[0]); }
  Padded padded(ValueId value) const { return {values_[value].value(), graph_.shape(value)}; }
  Padded input(size_t index = 0) const { return padded(node().inputs[index]); }

  void add_inputs() {
    const Signature& signature = graph_.signature();
    for (size_t i = 0; i < signature.symbols.size() - facts_.counts.size(); ++i)
      out_.graph().add_symbol(signature.symbols[i]);
    for (const Requirement& requirement : signature.requirements) {
      if (!facts_.is_counted(Shape{requirement.left, requirement.right}))
        out_.graph().require(requirement);
    }
    for (size_t i = 0; i < signature.inputs.size(); ++i) {
      const Port& port = signature.inputs[i];
      values_[graph_.inputs()[i]] = Value(out_, out_.graph().add_input(port.name, port.type));
    }
  }

  std::vector<bool> needed_nodes() const {
    std::vector<bool> is_needed(graph_.nodes().size());
    const auto need = [&](ValueId value) { is_needed[graph_.producer_id(value)] = true; };
    for (const ValueId output : graph_.outputs()) need(output);
    for (const RunFacts::Count& count : facts_.counts) need(count.value);
    for (const RunFacts::Check& check : facts_.checks) need(check.holds);
    for (const RunFacts::Branch& branch : facts_.branches) need(branch.is_taken);
    for (size_t id = is_needed.size(); id-- > 0;) {
      if (is_needed[id]) std::ranges::for_each(graph_.nodes()[id].inputs, need);
    }
    return is_needed;
  }

  static Shape dims_of(const Graph& graph, const Node& node) {
    Shape dims = hidden_dims(node);
    for (const ValueId value : node.inputs) dims = joined(dims, graph.shape(value));
    for (const ValueId value : node.outputs) dims = joined(dims, graph.shape(value));
    return dims;
  }

  // False behind a problem.
  bool is_ready() const {
    const auto is_made = [&](ValueId value) { return values_[value].has_value(); };
    const auto is_decided = [&](const RunFacts::Branch& branch) {
      return !branch.nodes.contains(id_) || is_made(branch.is_taken);
    };
    return std::ranges::all_of(node().inputs, is_made) &&
           std::ranges::all_of(facts_.branches, is_decided) &&
           std::ranges::all_of(dims_of(graph_, node()),
                               [&](const Dim& dim) { return padding_.is_known(dim); });
  }

  ImportProblem problem_of(const Error& error) const {
    ImportProblem problem{.node = node().origin.to_text(),
                          .op = std::string(name_of(node().op)),
                          .reason = error.what(),
                          .advice = std::string(kCutModel)};
    for (const ValueId value : node().inputs) {
      const TensorType& type = graph_.type(value);
      problem.input_types.push_back(
          text("{}{}", name_of(type.element), to_text(type.shape, graph_.signature().symbols)));
    }
    return problem;
  }

  // Whether the run takes every branch that holds that node, requirement or check.
  std::optional<Value> is_taken(Part part, size_t index) const {
    std::optional<Value> all;
    for (const RunFacts::Branch& branch : facts_.branches) {
      if ((branch.*part).contains(index)) all = both(all, values_[branch.is_taken]);
    }
    return all;
  }

  void add_node() {
    const bool takes_indices = node().as<Gather>() != nullptr || node().as<Scatter>() != nullptr;
    const bool needs_care = facts_.is_counted(dims_of(graph_, node())) ||
                            (takes_indices && is_taken(&RunFacts::Branch::nodes, id_));
    const Values results =
        needs_care ? std::visit([&](const auto& op) { return Values{honour(op)}; }, node().op)
                   : copy();
    for (size_t i = 0; i < results.size(); ++i) values_[node().outputs[i]] = results[i];
  }

  // The same op, whose body must lose the counts' symbols.
  Op rebased(Op op) {
    auto* scan = std::get_if<Scan>(&op);
    if (scan == nullptr) return op;
    const Graph& old = *scan->body;
    Graph body = out_.graph().new_body();
    std::vector<ValueId> ids(old.value_count());
    for (const Node& inner : old.nodes()) {
      if (facts_.is_counted(dims_of(old, inner))) refuse_counts();
      std::vector<ValueId> inputs;
      for (const ValueId value : inner.inputs) inputs.push_back(ids[value]);
      ValueId next = inner.as<Input>() != nullptr
                         ? add_body_input(body, old.type(inner.outputs[0]))
                         : body.add(rebased(inner.op), inputs, inner.origin);
      for (const ValueId output : inner.outputs) ids[output] = next++;
    }
    for (const ValueId output : old.outputs()) add_body_output(body, ids[output]);
    scan->body = std::make_shared<Graph>(std::move(body));
    return op;
  }

  Values copy() {
    std::vector<ValueId> inputs;
    for (const ValueId value : node().inputs) inputs.push_back(padded(value).value.id());
    const ValueId first = out_.graph().add(rebased(node().op), inputs, node().origin);
    Values results;
    for (const ValueId value : out_.graph().producer(first).outputs)
      results.emplace_back(out_, value);
    return results;
  }

  [[noreturn]] static void refuse_counts() {
    refuse("it cannot work along an axis whose extent depends on the data");
  }

  // For an op that treats the items along every other axis alone.
  Values copy_if_fixed(const std::vector<int>& worked_axes) {
    for (const int axis : worked_axes) {
      if (facts_.is_counted(Shape{input().shape[axis], result_shape()[axis]})) refuse_counts();
    }
    for (const ValueId value : std::span(node().inputs).subspan(1)) {
      if (facts_.is_counted(graph_.shape(value))) refuse_counts();
    }
    return copy();
  }

  // ---- One function for each op that reads or makes a counted value ----

  template <typename T>
  Values honour(const T& op) {
    if constexpr (kIsAnyOf<T, Map, Quantize, Dequantize>) {
      Values inputs;
      for (const ValueId value : node().inputs)
        inputs.push_back(padding_.fitted(padded(value), result_shape()));
      return {out_.add(op, inputs)};
    } else if constexpr (kIsAnyOf<T, Conv, ConvTranspose, Pool, PoolIndices>) {
      return copy_if_fixed(axis_range(1, input().value.rank()));
    } else {
      refuse_counts();
    }
  }

  Values honour(const Transpose& /*op*/) { return copy(); }
  Value honour(const Iota& op) { return iota(out_, padding_.bound(op.length)); }
  Value honour(const Reshape& op) { return padding_.reshaped(input(), op.shape); }
  Value honour(const Slice& op) { return padding_.sliced(input(), op); }

  Value honour(const DimValues& op) {
    Values values;
    for (const Dim& dim : op.values) values.push_back(reshape(padding_.actual(dim), {1}));
    return reshape(concat(values, 0), to_shape(op.extents));
  }

  Value honour(const Expand& op) {
    return out_.add(Expand{padding_.bound(op.shape)}, {padding_.fitted(input(), op.shape)});
  }

  Value honour(const Concat& op) {
    std::vector<Padded> parts;
    for (const ValueId value : node().inputs) parts.push_back(padded(value));
    return padding_.concatenated(parts, op.axis, result_shape());
  }

  Value honour(const Pad& op) {
    const bool fills = op.mode == Pad::Mode::kConstant;
    return padding_.surrounded(input(), op, fills ? std::optional(input(1).value) : std::nullopt);
  }

  Values honour(const Resize& op) {
    std::vector<int> axes;
    for (const Resize::Axis& axis : op.axes) axes.push_back(axis.axis);
    return copy_if_fixed(axes);
  }

  Values honour(const Norm& op) {
    std::vector<int> axes = op.axes;
    if (op.channel_axis) axes.push_back(*op.channel_axis);
    return copy_if_fixed(axes);
  }

  // Input `index`, whose first axis is the result's.
  Value with_result_rows(size_t index) {
    Shape shape = input(index).shape;
    shape[0] = result_shape()[0];
    return padding_.fitted(input(index), shape);
  }

  Value honour(const GridSample& op) {
    if (facts_.is_counted(subshape(input().shape, 1, input().value.rank()))) refuse_counts();
    return out_.add(op, {with_result_rows(0), with_result_rows(1)});
  }

  Value honour(const RoiAlign& op) {
    if (facts_.is_counted(subshape(input().shape, 1, 4))) refuse_counts();
    return out_.add(op, {input().value, with_result_rows(1), with_result_rows(2)});
  }

  Value honour(const Suppress& op) {
    return out_.add(Suppress{padding_.bound(op.most)},
                    {padding_.fitted(input(), joined(input(1).shape, {input().shape[2]})),
                     padding_.filled(input(1), {0, 1}, -1), input(2).value});
  }

  Value honour(const MatMul& op) {
    const int last = input().value.rank() - 1;
    const auto operand = [&](size_t index, int summed) {
      Shape shape = result_shape();
      shape[summed] = input().shape[last];
      const Padded x = input(index);
      return padding_.fitted({padding_.filled(x, {summed}, 0), x.shape}, shape);
    };
    const Value left = operand(0, last);
    return out_.add(op, {left, operand(1, last - 1)});
  }

  // What never wins a search for the largest or the smallest element.
  double loser(bool largest) const {
    if (!largest) return kInfinity;
    return input().value.type() == DType::kBool ? 0 : -kInfinity;
  }

  Value honour(const Reduce& op) {
    using enum Reduce::Kind;
    const Padded x = input();
    if (op.kind == kMax || op.kind == kMin)
      return out_.add(op, {padding_.filled(x, op.axes, loser(op.kind == kMax))});
    const Value terms = padding_.filled(x, op.axes, op.kind == kProduct ? 1 : 0);
    if (op.kind != kMean || terms.id() == x.value.id()) return out_.add(op, {terms});
    Dim count = 1;
    for (const int axis : op.axes) count = count * x.shape[axis];
    const DType type = terms.type();
    const Value sum =
        reduce(cast(terms, is_float(type) ? working_type(type) : DType::kI64), kSum, op.axes);
    return map(sum, padding_.actual(count),
               [&](Scalar total, Scalar n) { return (total / n.cast(total.type())).cast(type); });
  }

  Value honour(const ArgReduce& op) {
    const Value at = out_.add(op, {padding_.filled(input(), {op.axis}, loser(op.largest))});
    if (!op.last_of_ties) return at;
    return binary(ScalarOp::kMin, at, padding_.actual(input().shape[op.axis] - 1));
  }

  Value honour(const Softmax& op) {
    return out_.add(op, {padding_.filled(input(), {op.axis}, -kInfinity)});
  }

  Value honour(const Cumulate& op) {
    const double identity = op.kind == Cumulate::Kind::kSum ? 0 : 1;
    return out_.add(op, {padding_.filled(input(), {op.axis}, identity)});
  }

  // Padding comes last among ties, and NaN is the largest value.
  Values honour(const TopK& op) {
    const bool fills_with_nan = !op.largest && is_float(input().value.type());
    const Value x = padding_.filled(
        input(), {op.axis},
        fills_with_nan ? std::numeric_limits<double>::quiet_NaN() : loser(op.largest));
    const Dim k = padding_.bound(op.k);
    Values results =
        out_.add_with_all_outputs(TopK{op.axis, min(k, x.extent(op.axis)), op.largest}, {x});
    for (Value& result : results) result = with_length(result, op.axis, k);
    return results;
  }

  // Where an index of that shape is no padding, and lies in no branch that the run skips.
  std::optional<Value> matters(const Shape& shape) {
    return both(padding_.is_real(shape, axis_range(0, static_cast<int>(shape.size()))),
                is_taken(&RunFacts::Branch::nodes, id_));
  }

  // The indices counted from the start, and `spare` for those that do not matter.
  Value checked_indices(Value indices, std::optional<Value> matter, const Dim& extent,
                        const Dim& spare) {
    const Value length = padding_.actual(extent);
    const Value at = map(cast(indices, DType::kI64), length,
                         [](Scalar i, Scalar n) { return (i < 0).select(i + n, i); });
    const Value is_inside = map(at, length, [](Scalar i, Scalar n) {
      return (i.number(0) <= i).apply(ScalarOp::kAnd, i < n);
    });
    check_at_run(
        matter ? binary(ScalarOp::kOr, is_inside, unary(ScalarOp::kNot, *matter)) : is_inside,
        "an index is out of range");
    return map(both(is_inside, matter).value(), at, out_.dim_scalar(spare),
               [](Scalar is_good, Scalar i, Scalar other) { return is_good.select(i, other); });
  }

  Value honour(const Gather& op) {
    const Dim extent = input().shape[op.axis];
    Shape shape = result_shape();
    Value indices = padding_.fitted(input(1), shape);
    for (int axis = 0; axis < indices.rank(); ++axis) {
      if (input(1).shape[axis] == Dim(1)) shape[axis] = 1;
    }
    const std::optional<Value> matter = matters(shape);
    if (facts_.is_counted(extent)) {
      indices = checked_indices(indices, matter, extent, 0);
    } else if (matter) {
      indices = map(*matter, indices, [](Scalar m, Scalar i) { return m.select(i, i.number(0)); });
    }
    shape = result_shape();
    shape[op.axis] = extent;
    return out_.add(op, {padding_.fitted(input(), shape), indices});
  }

  // Updates that do not matter go to a spare item at the end.
  Value honour(const Scatter& op) {
    const Padded data = input();
    Shape shape = data.shape;
    shape[op.axis] = input(2).shape[op.axis];
    const Dim spare = data.value.extent(op.axis);
    const Value indices = checked_indices(padding_.fitted(input(1), shape), matters(shape),
                                          data.shape[op.axis], spare);
    const Value scattered = out_.add(op, {with_length(data.value, op.axis, spare + 1), indices,
                                          padding_.fitted(input(2), shape)});
    return with_length(scattered, op.axis, spare);
  }

  // ---- What the caller gets ----

  void add_check(Value holds, std::optional<Value> applies, std::string reason) {
    if (applies) holds = binary(ScalarOp::kOr, holds, unary(ScalarOp::kNot, *applies));
    out_.run_facts().checks.push_back({holds.id(), std::move(reason)});
  }

  void add_checks() {
    for (size_t i = 0; i < facts_.checks.size(); ++i) {
      add_check(padded(facts_.checks[i].holds).value, is_taken(&RunFacts::Branch::checks, i),
                facts_.checks[i].reason);
    }
    const std::vector<Requirement>& requirements = graph_.signature().requirements;
    for (size_t i = 0; i < requirements.size(); ++i) {
      const auto& [left, relation, right, reason] = requirements[i];
      const auto covers = [&](const RunFacts::Span& span) { return span.contains(i); };
      if (!facts_.is_counted(Shape{left, right}) || std::ranges::any_of(facts_.proven, covers))
        continue;
      const ScalarOp comparison =
          relation == Requirement::Relation::kEqual ? ScalarOp::kEqual : ScalarOp::kLessEqual;
      add_check(binary(comparison, out_.dim_scalar(0), padding_.actual(left - right)),
                is_taken(&RunFacts::Branch::requirements, i), reason);
    }
  }

  // Its elements from the start, and then zeros.
  Value dense(const Padded& x) {
    const Dim count = element_count(x.shape);
    const Value flat = padding_.filled({padding_.reshaped(x, {count}), {count}}, {0}, 0);
    return reshape(with_length(flat, 0, element_count(x.value.shape())), x.value.shape());
  }

  void add_outputs() {
    Counts counts;
    Values facts;
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      const std::string& name = graph_.signature().outputs[i].name;
      const Padded x = padded(graph_.outputs()[i]);
      out_.set_origin(name, "output");
      out_.graph().add_output(name, (facts_.is_counted(x.shape) ? dense(x) : x.value).id());
      for (int axis = 0; axis < x.value.rank(); ++axis) {
        if (!facts_.is_counted(x.shape[axis])) continue;
        counts.axes.push_back({i, axis});
        facts.push_back(padding_.actual(x.shape[axis]));
      }
    }
    out_.set_origin("counts", "output");
    // The model's own conditions come first, since their failure may make an index go wrong.
    std::vector<RunFacts::Check>& checks = out_.run_facts().checks;
    const ptrdiff_t derived = std::ssize(checks);
    add_checks();
    std::rotate(checks.begin(), checks.begin() + derived, checks.end());
    for (const RunFacts::Check& check : checks) {
      counts.checks.push_back(check.reason);
      facts.push_back(cast(Value(out_, check.holds), DType::kI64));
    }
    if (counts.empty()) return;
    for (Value& fact : facts) fact = reshape(fact, {1});
    out_.graph().add_output("(counts)", concat(facts, 0).id());
    out_.graph().set_counts(std::move(counts));
  }

  const Graph& graph_;
  const RunFacts& facts_;
  GraphBuilder out_;
  std::vector<std::optional<Value>> values_;
  Padding padding_;
  size_t id_ = 0;  // of the node being added
};

}  // namespace

Graph bounded(GraphBuilder& builder, std::vector<ImportProblem>& problems) {
  if (builder.run_facts().size() == 0) return std::move(builder.graph());
  return Bounding(builder.graph(), builder.run_facts()).run(problems);
}

}  // namespace cuboid::importer
