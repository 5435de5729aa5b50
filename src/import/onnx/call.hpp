#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "import/common/builder.hpp"
#include "import/onnx/model.hpp"
#include "import/onnx/tensors.hpp"

namespace cuboid::importer::onnx {

// What a name in the model stands for.
struct Binding {
  enum class Kind : uint8_t {
    kAbsent,
    kUnknown,  // it lies behind a problem
    kTensor,
    kSequence,  // of a length known at import
  };
  Kind kind = Kind::kAbsent;
  std::vector<Value> values;
  int packed_bits = 0;  // this and the next are as in ElementType
  const Float8* float8 = nullptr;

  static Binding of(Value value, ElementType element = {}) {
    return {Kind::kTensor, {value}, element.packed_bits, element.float8};
  }
  static Binding of(std::vector<Value> values) { return {Kind::kSequence, std::move(values)}; }
  std::string to_text() const;
};

struct NamedAttribute {
  std::string_view name;
  const AttributeProto* value = nullptr;
};

// What an op's function may ask of the importer.
struct Services {
  GraphBuilder& builder;
  TensorLoader& tensors;
  std::function<void(const std::string&)> warn;
  // Takes a binding for each of the subgraph's inputs, and gives one for each of its outputs.
  std::function<std::vector<Binding>(const GraphProto&, const std::vector<Binding>&)>
      import_subgraph;
};

// One node, as an op's function sees it. It notes which inputs and attributes are read, so that
// finish() can refuse those that nothing honoured.
class Call {
 public:
  Call(const NodeProto& node, int64_t opset, std::vector<Binding> inputs,
       std::vector<NamedAttribute> attributes, const Services& services);

  std::string_view op_type() const { return node_.op_type; }
  int64_t opset() const { return opset_; }
  GraphBuilder& builder() const { return services_.builder; }
  const Services& services() const { return services_; }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool has_input(int index) const;
  const Binding& binding(int index);
  Value input(int index);
  std::optional<Value> optional_input(int index);
  std::vector<Value> all_inputs();
  std::vector<Value> sequence(int index);

  // Inputs that must be known at import; `what` names them in a refusal.
  Ratios ratios(int index, std::string_view what);
  std::vector<Dim> dims(int index, std::string_view what);  // may depend on the input's shape
  Dim dim(int index, std::string_view what);
  Tensor constant(int index, std::string_view what);
  std::vector<int64_t> constant_integers(int index, std::string_view what);
  int64_t constant_integer(int index, std::string_view what);
  // From the attribute `name`, which later opsets turned into an input.
  std::optional<std::vector<int64_t>> attribute_or_input(std::string_view name, int index);

  bool has(std::string_view name) const;
  const AttributeProto* read(std::string_view name, bool is_required = false);  // of any kind
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt);
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, std::optional<double> fallback = std::nullopt);
  std::string_view string(std::string_view name,
                          std::optional<std::string_view> fallback = std::nullopt);
  std::vector<int64_t> integers(std::string_view name);  // empty when absent
  std::vector<double> reals(std::string_view name);
  std::vector<std::string_view> strings(std::string_view name);
  Binding tensor(std::string_view name);
  const GraphProto& graph(std::string_view name);
  int axis(std::optional<int64_t> fallback, int rank);  // the attribute "axis", checked
  // For an attribute that cannot change the result here. Say why beside the call.
  void accept(std::string_view name);

  // The meaning of a string attribute; the first choice is the default.
  template <typename T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
    std::vector<std::string> spellings;
    for (const auto& entry : choices) spellings.emplace_back(entry.first);
    return choices.begin()[choice_index(name, spellings)].second;
  }

  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants_output(int index) const;
  void set_output(int index, Binding binding);
  void set_output(int index, Value value) { set_output(index, Binding::of(value)); }
  void set_result(Value value) { set_output(0, value); }
  Value result() const { return outputs_.at(0).values.at(0); }  // once it is set

  std::vector<Binding> finish();

 private:
  size_t choice_index(std::string_view name, const std::vector<std::string>& spellings);
  [[noreturn]] void refuse_unknown_value(int index, std::string_view what);

  const NodeProto& node_;
  int64_t opset_;
  std::vector<Binding> inputs_;
  std::vector<bool> input_is_read_;
  std::vector<NamedAttribute> attributes_;
  std::vector<bool> attribute_is_read_;
  std::vector<Binding> outputs_;
  const Services& services_;
};

}  // namespace cuboid::importer::onnx
