// Computes ahead what can be, and once what is repeated.
#include <algorithm>
#include <bit>
#include <unordered_map>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

// A result may always have this many elements, and else no more than its inputs together.
constexpr double kSmallConstant = 1 << 20;
// So may values that are looked up in a table, such as an attention's bias for each head.
constexpr double kSmallLookUp = 1 << 23;
// What all the folds of a sweep may add, so that repeated doubling cannot exhaust memory.
constexpr double kMostGrowth = 1 << 27;
// The evaluator is naive: this many multiplications take it a few seconds.
constexpr double kMostWork = 1 << 30;
// Larger constants are the same only when they share their memory.
constexpr size_t kMostBytesCompared = 4096;

const Window* window_of(const Node& node) {
  if (const auto* op = node.as<Conv>()) return &op->window;
  if (const auto* op = node.as<ConvTranspose>()) return &op->window;
  if (const auto* op = node.as<Pool>()) return &op->window;
  if (const auto* op = node.as<PoolIndices>()) return &op->window;
  return nullptr;
}

// Those of the op's dims that can depend on a symbol although its result's shape does not.
Shape hidden_dims(const Node& node) {
  if (const auto* op = node.as<DimValues>()) return op->values;
  if (const auto* op = node.as<Pad>()) return op->before;
  Shape dims;
  if (const auto* op = node.as<Slice>()) {
    for (const Slice::Range& range : op->ranges) dims.push_back(range.start);
  }
  if (const Window* window = window_of(node)) {
    for (const WindowAxis& axis : *window)
      dims.insert(dims.end(), {axis.pad_before, axis.pad_after});
  }
  return dims;
}

double work_per_element(const Rewriter& edit, const Node& node) {
  if (node.as<MatMul>() != nullptr) {
    return static_cast<double>(edit.constant(node.inputs[0])->extents().back());
  }
  const Window* window = window_of(node);
  if (window == nullptr) return 0;
  const int64_t channels = node.inputs.size() == 2 ? edit.shape(node.inputs[1]).back().value() : 1;
  return static_cast<double>(tap_count(*window)) * static_cast<double>(channels);
}

class ConstantFolder {
 public:
  Replacement operator()(Rewriter& edit, const Node& node) {
    if (const auto* op = node.as<Constant>()) {
      budget_.add_weight(op->value.bytes());
      return {};
    }
    // Their operands' sizes say nothing of their work.
    if (node.as<Scan>() != nullptr || node.as<Plugin>() != nullptr ||
        node.as<Attention>() != nullptr)
      return {};
    double total = 0;
    double largest = 0;
    for (const ValueId input : node.inputs) {
      const Tensor* tensor = edit.constant(input);
      if (tensor == nullptr) return {};
      total += static_cast<double>(tensor->count());
      largest = std::max(largest, static_cast<double>(tensor->count()));
    }
    const Shape& shape = edit.result_type(node).shape;
    if (!is_static(shape) || !is_static(hidden_dims(node))) return {};
    const auto count = static_cast<double>(element_count(shape).value());
    const double growth = std::max(count - largest, 0.0);
    const bool looks_up = node.as<Gather>() != nullptr && is_float(edit.element(node.inputs[0]));
    if (count > std::max(total, looks_up ? kSmallLookUp : kSmallConstant)) return {};
    if (grown_ + growth > kMostGrowth) return {};
    if (count * work_per_element(edit, node) > kMostWork) return {};
    if (!budget_.allows(element_count(shape).value())) return {};

    grown_ += growth;
    Replacement outputs;
    for (Tensor& result : edit.evaluate(node.op, node.inputs)) {
      budget_.spend(result.bytes());
      outputs.push_back(edit.add_constant(std::move(result)));
    }
    return outputs;
  }

 private:
  double grown_ = 0;
  FoldBudget budget_;
};

// Equal for ops that compute the same. The text form alone shortens some attributes.
std::string op_key(const Node& node) {
  if (const auto* constant = node.as<Constant>()) {
    const Tensor& value = constant->value;
    const Bytes& bytes = value.bytes();
    const std::string type = text("{}{}", name_of(value.type()), to_text(value.extents()));
    if (bytes.size() <= kMostBytesCompared) return text("{}={}", type, bytes.chars());
    return text("{}@{}", type, static_cast<const void*>(bytes.data()));
  }
  if (const auto* map = node.as<Map>()) {
    std::string key = "Map";
    for (const Instruction& step : map->expr.code) {
      const int64_t fields[] = {static_cast<int64_t>(step.op),
                                static_cast<int64_t>(step.type),
                                step.arguments[0],
                                step.arguments[1],
                                step.arguments[2],
                                step.integer,
                                std::bit_cast<int64_t>(step.real)};
      key.append(reinterpret_cast<const char*>(fields), sizeof(fields));
    }
    return key;
  }
  std::string key = to_text(node.op);
  if (const auto* op = node.as<DimValues>()) key += to_text(op->extents);
  if (const auto* op = node.as<Norm>()) key += text("{}", op->epsilon);
  if (const auto* op = node.as<NormCoefficients>()) key += text("{}", op->norm.epsilon);
  if (const auto* op = node.as<Scan>()) key += text("{}", static_cast<const void*>(op->body.get()));
  return key;
}

class RepeatSharer {
 public:
  Replacement operator()(Rewriter& edit, const Node& node) {
    const std::optional<Precision> precision = node.origin.precision;
    const std::string key =
        text("{}{}{}", precision ? name_of(*precision) : "",
             to_text(Extents(node.inputs.begin(), node.inputs.end())), op_key(node));
    // A node that is left alone gets the next value.
    const auto [entry, is_new] = first_outputs_.try_emplace(key, edit.graph().value_count());
    if (is_new) return {};
    return edit.graph().producer(entry->second).outputs;
  }

 private:
  std::unordered_map<std::string, ValueId> first_outputs_;
};

}  // namespace

Rule fold_constants() { return ConstantFolder(); }
Rule share_repeats() { return RepeatSharer(); }

}  // namespace cuboid::passes
