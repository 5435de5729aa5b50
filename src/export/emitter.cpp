#include "export/emitter.hpp"

#include "ir/op_traits.hpp"

#include <algorithm>

#include "reference/evaluate.hpp"

namespace cuboid::exporter {
namespace {

void emit(Emitter& /*out*/, const Node& /*node*/, const Input& /*op*/) {}
void emit(Emitter& /*out*/, const Node& /*node*/, const Constant& /*op*/) {
}  // written where it is read

void emit(Emitter& out, const Node& node, const DimValues& op) {
  const Name list = out.dims(op.values);
  out.set(node.outputs[0], op.extents.size() == 1 ? list : out.reshape(list, to_shape(op.extents)));
}

void emit(Emitter& out, const Node& node, const Iota& op) {
  out.set(node.outputs[0], iota(out, 0, op.length));
}

void emit(Emitter& out, const Node& node, const Transpose& op) {
  const Held x = out.held(node.inputs[0]);
  out.set(node.outputs[0], x.name, passes::gathered(x.layout, op.permutation));
}

void emit(Emitter& out, const Node& node, const Scan& op) {
  OnnxWriter& writer = out.job().writer;
  const Graph& body = *op.body;
  const size_t passed =
      op.states + op.sequence_axes.size();  // the body sees the others where they are
  std::vector<Name> inputs;
  std::vector<Name> body_inputs;
  for (const ValueId input : node.inputs) inputs.push_back(out.plain(input));
  for (size_t i = 0; i < inputs.size(); ++i)
    body_inputs.push_back(i < passed ? writer.fresh_name("step_input") : inputs[i]);
  inputs.resize(passed);

  writer.begin_subgraph();
  Emitter inner(out.job(), body, body_inputs);
  std::vector<Name> body_outputs = inner.run();
  for (Name& name : body_outputs) name = inner.add("Identity", {name});
  std::vector<OnnxPort> ports = ports_of(body, body.inputs(), body_inputs);
  ports.resize(passed);
  Attributes attributes = {
      {"body", writer.end_subgraph(ports, ports_of(body, body.outputs(), body_outputs))},
      {"num_scan_inputs", std::ssize(op.sequence_axes)}};
  for (const auto& [side, axes] :
       {std::pair("input", &op.sequence_axes), {"output", &op.output_axes}}) {
    if (axes->empty()) continue;
    attributes.emplace_back(text("scan_{}_axes", side), Extents(axes->begin(), axes->end()));
    attributes.emplace_back(text("scan_{}_directions", side),
                            Extents(axes->size(), op.reverse ? 1 : 0));
  }
  const std::vector<Name> results =
      out.add("Scan", inputs, std::move(attributes), node.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) out.set(node.outputs[i], results[i]);
}

void emit(Emitter& /*out*/, const Node& /*node*/, const Plugin& /*op*/) {
  fail(ErrorKind::kUnsupported, "a plugin's operator has no form in standard ONNX");
}

void emit(Emitter& /*out*/, const Node& /*node*/, const Suppress& /*op*/) {
  fail(ErrorKind::kUnsupported, "the suppression of boxes is not written back to ONNX");
}

void emit(Emitter& /*out*/, const Node& /*node*/, const NormCoefficients& /*op*/) {
  expect(false, "only a tidied graph is exported");
}

}  // namespace

Extents Held::stored_axes(const std::vector<int>& axes) const {
  Extents stored;
  for (const int axis : axes) stored.push_back(layout[axis]);
  std::ranges::sort(stored);
  return stored;
}

Tensor transposed(const Tensor& value, const passes::Permutation& permutation) {
  if (passes::is_identity(permutation)) return value;
  Graph graph;
  graph.add_output("y", graph.add(Transpose{permutation}, {graph.add_constant(value)}));
  return reference::evaluate(graph, {})[0];
}

Layout channels_first(size_t rank) {
  Layout layout = passes::identity(rank);
  std::rotate(layout.begin() + 1, layout.begin() + 2, layout.end());
  return layout;
}

std::vector<OnnxPort> ports_of(const Graph& graph, const std::vector<ValueId>& values,
                               const std::vector<Name>& names) {
  std::vector<OnnxPort> ports;
  for (size_t i = 0; i < values.size(); ++i) {
    OnnxPort& port = ports.emplace_back(OnnxPort{names[i], graph.type(values[i]).element});
    for (const Dim& extent : graph.shape(values[i])) {
      if (extent.is_constant()) {
        port.shape.emplace_back(extent.value());
      } else {
        port.shape.emplace_back(extent.to_text(graph.signature().symbols));
      }
    }
  }
  return ports;
}

template <typename T>
concept Emitted = requires(Emitter& out, const Node& node, const T& op) { emit(out, node, op); };

bool can_emit(const Op& op) {
  return std::visit([]<typename T>(const T& /*op*/) { return Emitted<T>; }, op);
}

Emitter::Emitter(Job& job, const Graph& graph, const std::vector<Name>& inputs)
    : job_(job), graph_(graph), values_(graph.value_count()) {
  for (const std::vector<NodeId>& readers : graph.readers())
    uses_.push_back(static_cast<int>(readers.size()));
  for (const ValueId value : graph.outputs()) ++uses_[value];
  for (size_t i = 0; i < inputs.size(); ++i) set(graph.inputs()[i], inputs[i]);
}

std::vector<Name> Emitter::run() {
  for (const Node& node : graph_.nodes()) {
    origin_ = node.origin;
    try {
      std::visit(
          [&]<typename T>(const T& op) {
            static_assert(Emitted<T> || Decomposable<T>, "write this op, or decompose it");
            if constexpr (Emitted<T>) emit(*this, node, op);
          },
          node.op);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnsupported) throw;
      for (const std::string& name :
           origin_.names.empty() ? std::vector<std::string>{"?"} : origin_.names) {
        job_.problems.push_back(
            {.node = name, .op = std::string(name_of(node.op)), .reason = error.what()});
      }
      for (const ValueId value : node.outputs) set(value, "missing");
    }
  }
  origin_ = {};
  std::vector<Name> outputs;
  for (const ValueId value : graph_.outputs()) outputs.push_back(plain(value));
  return outputs;
}

Held Emitter::held(ValueId value) {
  return values_[value] ? *values_[value]
                        : held(value, passes::identity(graph_.shape(value).size()));
}

Held Emitter::held(ValueId value, const Layout& layout) {
  const std::optional<Held>& own = values_[value];
  if (own && own->layout == layout) return *own;
  Name& copy = copies_[{value, layout}];
  if (copy.empty() && !own) {
    copy = constant(transposed(*graph_.constant(value), passes::inverse(layout)));
  } else if (copy.empty()) {
    const std::vector<int> permutation = passes::scattered(own->layout, layout);
    copy =
        add("Transpose", {own->name}, {{"perm", Extents(permutation.begin(), permutation.end())}});
  }
  return {copy, layout, graph_.type(value).element, graph_.shape(value)};
}

void Emitter::set(ValueId value, Name name, Layout layout) {
  values_[value] = {std::move(name), std::move(layout), graph_.type(value).element,
                    graph_.shape(value)};
}

std::vector<Name> Emitter::add(const char* op, std::vector<Name> inputs, Attributes attributes,
                               size_t outputs) {
  const std::string hint = origin_.names.empty() ? op : text("{}/{}", origin_.names.back(), op);
  std::vector<Name> names;
  while (names.size() < outputs) names.push_back(job_.writer.fresh_name(hint));
  job_.origins[names[0]] = origin_;
  job_.writer.add({op, std::move(inputs), names, std::move(attributes)});
  return names;
}

Name Emitter::add(const char* op, std::vector<Name> inputs, Attributes attributes) {
  return add(op, std::move(inputs), std::move(attributes), 1)[0];
}

Name Emitter::constant(const Tensor& value) {
  return job_.writer.constant(
      value, origin_.names.empty() ? "constant" : origin_.names.back() + "/constant");
}

Name Emitter::scalar(double value, DType type) {
  return constant(Tensor::of_reals(type, {}, {&value, 1}));
}

Name Emitter::dims(const Shape& values) {
  if (is_static(values))
    return constant(Tensor::of_integers(DType::kI64, {std::ssize(values)}, evaluate(values, {})));
  std::vector<Name> parts;
  for (const Dim& value : values) parts.push_back(dim(value));
  return parts.size() == 1 ? parts[0] : add("Concat", parts, {{"axis", int64_t{0}}});
}

// A constant with one -1 keeps the shape out of the run, which old parsers need.
Name Emitter::reshape(const Name& x, const Shape& shape) {
  if (std::ranges::count(shape, Dim(0)) > 0)
    fail(ErrorKind::kUnsupported, "an empty tensor cannot be reshaped");
  Shape target = shape;
  const auto open = std::ranges::find_if_not(target, &Dim::is_constant);
  if (open != target.end()) *open = -1;
  return add("Reshape", {x, dims(target)});
}

// Before opset 12, Min and Max take only floats.
Name Emitter::extreme(bool largest, const Name& a, const Name& b, DType type) {
  if (is_float(type) || opset() >= 12) return add(largest ? "Max" : "Min", {a, b});
  return add("Where", {add(largest ? "Greater" : "Less", {a, b}), a, b});
}

// ONNX's Div rounds towards zero.
Name Emitter::floor_quotient(const Dim& a, const Dim& b) {
  const std::optional<int64_t> lowest = a.lower_bound();
  if (lowest >= 0 && b.lower_bound() > 0) return add("Div", {dim(a), dim(b)});
  if (lowest && b.is_constant() && b.value() > 0) {
    const Dim lift = ceil_div(Dim(-*lowest), b);
    return add("Sub", {add("Div", {dim(a + (lift * b)), dim(b)}), dim(lift)});
  }
  const Name quotient = add("Div", {cast(dim(a), DType::kF64), cast(dim(b), DType::kF64)});
  return cast(add("Floor", {quotient}), DType::kI64);
}

// As an int64 list of one.
Name Emitter::dim(const Dim& value) {
  if (value.is_constant()) return dims({value});
  Name& name = dims_[value.encode()];
  if (!name.empty()) return name;
  if (const std::optional<int> symbol = value.as_symbol()) {
    const auto& [input, axis] = job_.symbol_axes.at(*symbol);
    return name = add("Gather", {add("Shape", {input}), dims({axis})});
  }
  const auto [operation, a, b] = value.outermost();
  if (operation == Dim::Operation::kFloorDiv) return name = floor_quotient(a, b);
  if (operation == Dim::Operation::kAdd) return name = add("Add", {dim(a), dim(b)});
  if (operation == Dim::Operation::kMultiply) return name = add("Mul", {dim(a), dim(b)});
  return name = extreme(operation == Dim::Operation::kMax, dim(a), dim(b), DType::kI64);
}

}  // namespace cuboid::exporter
