#include "import/tensorflow/call.hpp"

#include <cstring>
#include <utility>

#include "import/common/layout.hpp"

namespace cuboid::importer::tensorflow {

std::optional<std::vector<Dim>> known_dims(Value x) {
  const std::optional<Ratios> ratios = is_float(x.type()) ? std::nullopt : x.ratios();
  if (!ratios) return std::nullopt;
  std::vector<Dim> values;
  for (const Ratio& ratio : *ratios) values.push_back(ratio.numerator);
  return values;
}

Call::Call(const NodeDef& node, std::string name, std::vector<Item> inputs, Services& services)
    : node_(node), name_(std::move(name)), inputs_(std::move(inputs)), services_(services) {}

const Item& Call::item(int index) const {
  if (index < 0 || index >= input_count()) fail("an input is missing");
  return inputs_[index];
}

std::vector<Value> Call::inputs(int first, int end) const {
  std::vector<Value> values = {input(first)};
  for (int index = first + 1; index < end; ++index) values.push_back(input(index));
  return values;
}

List Call::list(int index) const {
  if (const auto* list = item(index).as<List>()) return *list;
  fail("its input {} must be a list", index);
}

void Call::refuse_unknown(int index, std::string_view what) const {
  const std::string subject =
      text("{} (\"{}\") must be known before a run", what, node_.inputs[index]);
  if (input(index).ratios()) refuse(subject + ", but depends on the input's shape", kPinShapes);
  refuse(subject + ", but is computed from data",
         builder().graph().signature().symbols.empty()
             ? "export the model with it as a constant"
             : "export the model with it as a constant, or if only shapes decide it, use --shape");
}

std::vector<Dim> Call::dims(int index, std::string_view what) const {
  const Value x = input(index);
  if (auto values = known_dims(x)) return std::move(*values);
  if (x.constant() || is_float(x.type())) fail("{} must be a few integers", what);
  refuse_unknown(index, what);
}

Dim Call::dim(int index, std::string_view what) const {
  const std::vector<Dim> values = dims(index, what);
  if (values.size() != 1) fail("{} must be one number, but has {}", what, values.size());
  return values.front();
}

Tensor Call::constant(int index, std::string_view what) const {
  if (auto known = input(index).constant()) return std::move(*known);
  refuse_unknown(index, what);
}

Extents Call::constant_integers(int index, std::string_view what) const {
  Extents numbers;
  for (const Dim& value : dims(index, what)) {
    if (!value.is_constant()) refuse_unknown(index, what);
    numbers.push_back(value.value());
  }
  return numbers;
}

int64_t Call::constant_integer(int index, std::string_view what) const {
  const Dim value = dim(index, what);
  if (!value.is_constant()) refuse_unknown(index, what);
  return value.value();
}

int Call::axis(int index, int rank) const {
  return checked_axis(constant_integer(index, "the axis"), rank);
}

std::optional<Message> Call::read(std::string_view name, AttributeField field, bool is_required) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) {
    if (is_required) fail("the attribute \"{}\" is missing", name);
    return std::nullopt;
  }
  read_.insert(found->first);
  Message value(found->second);
  if (!value.has(field) && !found->second.empty()) {
    fail("the attribute \"{}\" has the wrong type", name);
  }
  return value;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  const auto value = read(name, kIntegerField, !fallback);
  return value ? value->integer(kIntegerField) : *fallback;
}

bool Call::flag(std::string_view name, bool fallback) {
  const auto value = read(name, kBoolField, false);
  return value ? value->integer(kBoolField) != 0 : fallback;
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  const auto value = read(name, kFloatField, !fallback);
  if (!value) return *fallback;
  float number = 0;
  const std::string_view bytes = value->bytes(kFloatField);
  if (bytes.size() == sizeof number) std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

std::string_view Call::string(std::string_view name, std::optional<std::string_view> fallback) {
  const auto value = read(name, kStringField, !fallback);
  return value ? value->bytes(kStringField) : *fallback;
}

DType Call::type(std::string_view name, std::optional<DType> fallback) {
  const auto value = read(name, kTypeField, !fallback);
  return value ? dtype_of(value->integer(kTypeField)) : *fallback;
}

Extents Call::integers(std::string_view name) {
  const auto value = read(name, kListField, false);
  return value ? value->message(kListField).integers(kIntegerField) : Extents();
}

void Call::accept(std::string_view names) {
  for (const std::string_view name : words_of(names)) read_.insert(name);
}

void Call::refuse_attribute(std::string_view name, std::string_view value) const {
  refuse(text("{} = {} is not supported", name, value));
}

std::vector<Item> Call::finish() {
  for (const auto& [name, encoded] : node_.attributes) {
    // These repeat the inputs' count and types, or are notes for TensorFlow's own runtime.
    if (read_.contains(name) || name == "N" || name.starts_with('_')) continue;
    if (Message(encoded).has(kTypeField)) continue;
    refuse(text("the attribute \"{}\" is not supported", name));
  }
  return std::move(results_);
}

}  // namespace cuboid::importer::tensorflow
