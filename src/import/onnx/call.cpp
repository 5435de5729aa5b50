#include "import/onnx/call.hpp"

#include <algorithm>

#include "import/common/layout.hpp"

namespace cuboid::importer::onnx {
namespace {

// AttributeProto.AttributeType; old files give none.
constexpr int64_t kUntyped = 0;
constexpr int64_t kFloats = 6;
constexpr int64_t kInts = 7;
constexpr int64_t kStrings = 8;

[[noreturn]] void fail_on_type(std::string_view name, std::string_view expected) {
  fail("the attribute \"{}\" must be {}", name, expected);
}

}  // namespace

std::string Binding::to_text() const {
  switch (kind) {
    case Kind::kAbsent:
      return "none";
    case Kind::kUnknown:
      return "?";
    case Kind::kTensor:
      return values.front().to_text();
    case Kind::kSequence:
      break;
  }
  return text("a sequence of {}", values.size());
}

Call::Call(const NodeProto& node, int64_t opset, std::vector<Binding> inputs,
           std::vector<NamedAttribute> attributes, const Services& services)
    : node_(node),
      opset_(opset),
      inputs_(std::move(inputs)),
      input_is_read_(inputs_.size()),
      attributes_(std::move(attributes)),
      attribute_is_read_(attributes_.size()),
      outputs_(node.outputs.size()),
      services_(services) {}

bool Call::has_input(int index) const {
  return index < input_count() && inputs_[index].kind != Binding::Kind::kAbsent;
}

const Binding& Call::binding(int index) {
  if (!has_input(index)) fail("its input {} is missing", index);
  input_is_read_[index] = true;
  return inputs_[index];
}

Value Call::input(int index) {
  const Binding& bound = binding(index);
  if (bound.kind != Binding::Kind::kTensor) fail("its input {} must be a tensor", index);
  if (bound.packed_bits != 0) {
    refuse(text("{}-bit {} are supported only in QuantizeLinear and DequantizeLinear",
                bound.packed_bits, bound.float8 != nullptr ? "floats" : "integers"));
  }
  return bound.values.front();
}

std::optional<Value> Call::optional_input(int index) {
  return has_input(index) ? std::optional(input(index)) : std::nullopt;
}

std::vector<Value> Call::all_inputs() {
  std::vector<Value> values = {input(0)};
  for (int index = 1; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

std::vector<Value> Call::sequence(int index) {
  const Binding& bound = binding(index);
  if (bound.kind != Binding::Kind::kSequence) fail("its input {} must be a sequence", index);
  return bound.values;
}

void Call::refuse_unknown_value(int index, std::string_view what) {
  const std::string subject =
      text("{} (\"{}\") must be known before a run", what, node_.inputs[index]);
  if (input(index).ratios()) refuse(subject + ", but depends on the input's shape", kPinShapes);
  refuse(subject + ", but is computed from data",
         builder().graph().signature().symbols.empty()
             ? "export the model with it as a constant"
             : "export the model with it as a constant, or if only shapes decide it, use --shape");
}

Ratios Call::ratios(int index, std::string_view what) {
  if (auto known = input(index).ratios()) return std::move(*known);
  if (input(index).constant()) fail("{} has too many values, or one that is out of range", what);
  refuse_unknown_value(index, what);
}

std::vector<Dim> Call::dims(int index, std::string_view what) {
  std::vector<Dim> values;
  for (const Ratio& ratio : ratios(index, what)) {
    if (!ratio.is_whole()) fail("{} must be whole numbers", what);
    values.push_back(ratio.numerator);
  }
  return values;
}

Dim Call::dim(int index, std::string_view what) {
  const std::vector<Dim> values = dims(index, what);
  if (values.size() != 1) fail("{} must be one number, but has {}", what, values.size());
  return values.front();
}

Tensor Call::constant(int index, std::string_view what) {
  if (auto known = input(index).constant()) return std::move(*known);
  refuse_unknown_value(index, what);
}

std::vector<int64_t> Call::constant_integers(int index, std::string_view what) {
  const std::vector<Dim> values = dims(index, what);
  if (!is_static(values)) refuse_unknown_value(index, what);
  std::vector<int64_t> numbers;
  for (const Dim& value : values) numbers.push_back(value.value());
  return numbers;
}

int64_t Call::constant_integer(int index, std::string_view what) {
  const Dim value = dim(index, what);
  if (!value.is_constant()) refuse_unknown_value(index, what);
  return value.value();
}

std::optional<std::vector<int64_t>> Call::attribute_or_input(std::string_view name, int index) {
  if (has_input(index)) return constant_integers(index, text("the list of {}", name));
  return has(name) ? std::optional(integers(name)) : std::nullopt;
}

bool Call::has(std::string_view name) const {
  return std::any_of(attributes_.begin(), attributes_.end(),
                     [&](const NamedAttribute& attribute) { return attribute.name == name; });
}

const AttributeProto* Call::read(std::string_view name, bool is_required) {
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (attributes_[i].name != name) continue;
    attribute_is_read_[i] = true;
    return attributes_[i].value;
  }
  if (is_required) fail("the attribute \"{}\" is missing", name);
  return nullptr;
}

void Call::accept(std::string_view name) { read(name); }

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  const AttributeProto* attribute = read(name, !fallback);
  if (attribute == nullptr) return *fallback;
  if (!attribute->integer) fail_on_type(name, "an integer");
  return *attribute->integer;
}

bool Call::flag(std::string_view name, bool fallback) {
  const int64_t value = integer(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) fail_on_type(name, "0 or 1");
  return value == 1;
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  const AttributeProto* attribute = read(name, !fallback);
  if (attribute == nullptr) return *fallback;
  if (attribute->real) return *attribute->real;
  if (!attribute->integer) fail_on_type(name, "a number");
  return static_cast<double>(*attribute->integer);
}

std::string_view Call::string(std::string_view name, std::optional<std::string_view> fallback) {
  const AttributeProto* attribute = read(name, !fallback);
  if (attribute == nullptr) return *fallback;
  if (!attribute->string) fail_on_type(name, "a string");
  return *attribute->string;
}

std::vector<int64_t> Call::integers(std::string_view name) {
  const AttributeProto* attribute = read(name);
  if (attribute == nullptr) return {};
  if (attribute->type != kInts && (attribute->type != kUntyped || attribute->integers.empty())) {
    fail_on_type(name, "a list of integers");
  }
  return attribute->integers;
}

std::vector<double> Call::reals(std::string_view name) {
  const AttributeProto* attribute = read(name);
  if (attribute == nullptr) return {};
  if (attribute->type != kFloats && (attribute->type != kUntyped || attribute->reals.empty())) {
    fail_on_type(name, "a list of floats");
  }
  return {attribute->reals.begin(), attribute->reals.end()};
}

std::vector<std::string_view> Call::strings(std::string_view name) {
  const AttributeProto* attribute = read(name);
  if (attribute == nullptr) return {};
  if (attribute->type != kStrings && (attribute->type != kUntyped || attribute->strings.empty())) {
    fail_on_type(name, "a list of strings");
  }
  return attribute->strings;
}

Binding Call::tensor(std::string_view name) {
  const AttributeProto* attribute = read(name, true);
  if (!attribute->tensor) fail_on_type(name, "a tensor");
  return Binding::of(builder().constant(services_.tensors.load(*attribute->tensor)),
                     element_type_of(attribute->tensor->data_type));
}

const GraphProto& Call::graph(std::string_view name) {
  const AttributeProto* attribute = read(name, true);
  if (!attribute->graph) fail_on_type(name, "a graph");
  return *attribute->graph;
}

int Call::axis(std::optional<int64_t> fallback, int rank) {
  return checked_axis(integer("axis", fallback), rank);
}

size_t Call::choice_index(std::string_view name, const std::vector<std::string>& spellings) {
  const std::string_view given = string(name, spellings.front());
  const auto found = std::find(spellings.begin(), spellings.end(), given);
  if (found == spellings.end()) {
    refuse(text("the attribute \"{}\" is \"{}\"", name, given),
           text("export it with one of: {}", join(spellings, ", ")));
  }
  return found - spellings.begin();
}

bool Call::wants_output(int index) const {
  return index < output_count() && !node_.outputs[index].empty();
}

void Call::set_output(int index, Binding binding) {
  if (index < output_count()) outputs_[index] = std::move(binding);
}

std::vector<Binding> Call::finish() {
  std::vector<std::string> unread;
  for (size_t i = 0; i < attributes_.size(); ++i) {
    if (!attribute_is_read_[i]) unread.push_back(text("the attribute \"{}\"", attributes_[i].name));
  }
  for (int i = 0; i < input_count(); ++i) {
    if (has_input(i) && !input_is_read_[i]) {
      unread.push_back(text("input {} (\"{}\")", i, node_.inputs[i]));
    }
  }
  for (int i = 0; i < output_count(); ++i) {
    if (wants_output(i) && outputs_[i].kind == Binding::Kind::kAbsent) {
      unread.push_back(text("output {} (\"{}\")", i, node_.outputs[i]));
    }
  }
  if (!unread.empty()) {
    refuse(
        text("{} {} not supported here", join(unread, " and "), unread.size() == 1 ? "is" : "are"),
        "check the model with onnx.checker, and export it without that");
  }
  return std::move(outputs_);
}

}  // namespace cuboid::importer::onnx
