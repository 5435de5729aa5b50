#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "import/tensorflow/tensors.hpp"
#include "import/tensorflow/wire.hpp"

// TensorFlow's graph messages, as views of the file.
namespace cuboid::importer::tensorflow {

// The fields of AttrValue, and of the list inside it.
enum AttributeField : uint8_t {
  kListField = 1,
  kStringField = 2,
  kIntegerField = 3,
  kFloatField = 4,
  kBoolField = 5,
  kTypeField = 6,
  kShapeField = 7,
  kTensorField = 8,
  kFunctionListField = 9,
  kFunctionField = 10,
};

struct NodeDef {
  std::string_view name;
  std::string_view op;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> controls;  // the names of nodes that must run first
  std::map<std::string_view, std::string_view> attributes;

  Message attribute(std::string_view key) const;  // empty when absent
  PartialShape shape(std::string_view key) const;
  std::string_view function(std::string_view key) const;
  // Whether `op` is among `names`, which are separated by spaces.
  bool is(std::string_view names) const;
};

// A function's arguments are its first nodes, with this op.
constexpr std::string_view kArgumentOp = "_Arg";

// The main graph, or a function.
struct Body {
  std::vector<NodeDef> nodes;
  std::unordered_map<std::string_view, size_t> positions;
  bool is_function = false;
  size_t argument_count = 0;
  std::vector<std::string_view> result_names;
  std::vector<std::string_view> results;  // the tensor that each of those is

  const NodeDef* find(std::string_view name) const;
};

struct GraphDef {
  Body main;
  std::map<std::string_view, Body> functions;
  int64_t producer = 0;  // the version of the graph format
};

GraphDef read_graph_def(std::string_view encoded);

// A protobuf map with strings as keys.
std::map<std::string_view, std::string_view> read_map(const Message& message, uint32_t tag);

std::vector<std::string_view> words_of(std::string_view spaced);

}  // namespace cuboid::importer::tensorflow
