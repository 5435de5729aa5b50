#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "import/tensorflow/graph_def.hpp"
#include "import/tensorflow/item.hpp"

namespace cuboid::importer::tensorflow {

// The operands of a SpaceToBatchND, with an entry for every axis.
struct SpaceBlocks {
  Value x;
  Extents sizes;
  Shape before;
  Shape after;
};

// What the ops of one import share.
struct Services {
  GraphBuilder& builder;
  const Bytes& file;
  std::map<std::string, std::set<std::string>> warnings;  // the nodes that each is about
  std::map<ValueId, SpaceBlocks> space_blocks;            // by result
  std::map<const NodeDef*, Value> constants;  // a function or a loop meets one many times
};

// One node, as an op's function sees it. It notes which attributes are read, so that finish() can
// refuse those that nothing honoured.
class Call {
 public:
  Call(const NodeDef& node, std::string name, std::vector<Item> inputs, Services& services);

  const NodeDef& node() const { return node_; }
  bool is(std::string_view ops) const { return node_.is(ops); }
  Services& services() const { return services_; }
  GraphBuilder& builder() const { return services_.builder; }
  void warn(const std::string& message) { services_.warnings[message].insert(name_); }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  Value input(int index) const { return item(index).tensor(); }
  std::vector<Value> inputs(int first, int end) const;
  List list(int index) const;

  // Inputs that must be known at import; `what` names them in a refusal.
  std::vector<Dim> dims(int index, std::string_view what) const;  // may depend on inputs' shapes
  Dim dim(int index, std::string_view what) const;
  Tensor constant(int index, std::string_view what) const;
  Extents constant_integers(int index, std::string_view what) const;
  int64_t constant_integer(int index, std::string_view what) const;
  int axis(int index, int rank) const;
  [[noreturn]] void refuse_unknown(int index, std::string_view what) const;

  // A file may leave out an attribute that has its default, so each has TensorFlow's as fallback.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt);
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, std::optional<double> fallback = std::nullopt);
  std::string_view string(std::string_view name,
                          std::optional<std::string_view> fallback = std::nullopt);
  DType type(std::string_view name, std::optional<DType> fallback = std::nullopt);
  Extents integers(std::string_view name);  // empty when absent
  // For attributes, separated by spaces, that cannot change the result. Say why beside the call.
  void accept(std::string_view names);
  [[noreturn]] void refuse_attribute(std::string_view name, std::string_view value) const;

  void add_result(Value value) { results_.emplace_back().content = value; }
  void add_result(List list) { results_.emplace_back().content = std::move(list); }
  std::vector<Item> finish();

 private:
  const Item& item(int index) const;
  std::optional<Message> read(std::string_view name, AttributeField field, bool is_required);

  const NodeDef& node_;
  std::string name_;
  std::vector<Item> inputs_;
  Services& services_;
  std::set<std::string_view> read_;
  std::vector<Item> results_;
};

// The elements of a small integer tensor, when constants and shapes decide them.
std::optional<std::vector<Dim>> known_dims(Value x);

}  // namespace cuboid::importer::tensorflow
