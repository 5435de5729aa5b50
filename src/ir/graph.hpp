#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/ops.hpp"
#include "ir/signature.hpp"

namespace cuboid {

using ValueId = int32_t;
using NodeId = int32_t;

// A Map fused behind a node. Operand 0 is the op's own result; operand i is operands[i - 1], which
// broadcasts to the result's shape. Made by the passes, and never stored.
struct Epilogue {
  Expr expr;  // empty when there is none
  std::vector<ValueId> operands;
};

// The user's nodes that a node stands for.
struct Origin {
  std::vector<std::string> names;
  std::optional<Precision> precision;  // overrides the engine's

  void merge(const Origin& other);
  std::string to_text() const;
};

// How a GPU computes a node. passes::assign_numerics() decides it, and back ends only read it.
struct Numerics {
  Arithmetic products;
  std::vector<DType> stored;  // each output's type in memory
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  Epilogue epilogue;
  std::vector<ValueId> outputs;
  Origin origin;
  Numerics numerics;  // a rebuilt graph has lost them

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  std::vector<ValueId> reads() const;  // inputs, then the epilogue's operands
  // False for an op whose other outputs may have elements when its first has none.
  bool outputs_are_alike() const { return as<Scan>() == nullptr && as<Plugin>() == nullptr; }
};

// Nodes only ever join at the end, after their inputs, and are checked as they join. So a graph is
// always in order and typed, and a pass builds a new graph from the old one.
class Graph {
 public:
  int add_symbol(std::string name);
  ValueId add_input(std::string name, TensorType type);
  void add_output(std::string name, ValueId value);  // any value, also an input or a constant
  ValueId add_constant(Tensor value);
  // No plain input may follow. The last outputs must be the states' next values, in their order.
  ValueId add_state(std::string name, TensorType type);
  void set_time_axes(std::vector<TimeAxis> axes) { signature_.time_axes = std::move(axes); }
  void set_counts(Counts counts) { signature_.counts = std::move(counts); }

  // Infers the outputs' types and returns the first; any others are the next ids. On bad inputs it
  // fails with what was found and expected, leaving the node's name to the caller, and adds
  // nothing.
  ValueId add(Op op, std::vector<ValueId> inputs, Origin origin = {}, Epilogue epilogue = {});

  // Fails when the condition is false, drops it when true or known, and else keeps it for bind.
  void require(Requirement requirement);

  // A graph with this one's signature, whose nodes come from `add_nodes`. That finds the inputs in
  // place and returns the outputs. It must compute the same, so it adds no requirements.
  Graph rebuilt(const std::function<std::vector<ValueId>(Graph&)>& add_nodes) const;

  // An empty graph with this one's symbols, for a Scan. Its inputs' dims may be any expressions.
  Graph new_body() const;
  bool is_body() const { return is_body_; }

  void set_numerics(NodeId node, Numerics numerics) {
    nodes_.at(node).numerics = std::move(numerics);
  }
  DType stored_type(ValueId value) const;  // once the numerics are assigned

  // Frees a constant's elements, for an owner that has packed them, and will only ask its shape.
  void drop_elements(ValueId constant);

  const Signature& signature() const { return signature_; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  int value_count() const { return static_cast<int>(types_.size()); }

  // References last until the next node is added.
  const TensorType& type(ValueId value) const { return types_.at(value); }
  const Shape& shape(ValueId value) const { return type(value).shape; }
  NodeId producer_id(ValueId value) const { return producers_.at(value); }
  const Node& producer(ValueId value) const { return nodes_[producer_id(value)]; }
  const Tensor* constant(ValueId value) const;  // null unless a Constant makes it

  // Per value, the nodes that read it, once per read.
  std::vector<std::vector<NodeId>> readers() const;

 private:
  ValueId append(Node node);
  void check_value(ValueId value) const;
  void keep(Requirement requirement);

  Signature signature_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<Node> nodes_;
  std::vector<TensorType> types_;
  std::vector<NodeId> producers_;
  std::unordered_set<std::string> known_requirements_;
  bool requirements_are_implied_ = false;
  bool is_body_ = false;
};

// The same graph without the nodes that no output needs. Inputs and requirements stay.
Graph without_dead_nodes(const Graph& graph);

// Stable text, a node a line.
std::string to_text(const Graph& graph);
// One op with its attributes, as in that text.
std::string to_text(const Op& op, std::span<const std::string> symbol_names = {});

}  // namespace cuboid
