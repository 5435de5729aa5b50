#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "import/common/ports.hpp"

// What cuboid needs of onnx.proto. Every view points into the file's bytes.
namespace cuboid::importer::onnx {

constexpr int kDeepestNesting = 32;  // of subgraphs, and of calls to functions

struct TensorProto {
  std::string_view name;
  int64_t data_type = 0;
  Extents dims;
  std::optional<std::string_view> raw_data;
  std::vector<std::pair<std::string_view, std::string_view>> external_data;
  bool is_external = false;
  bool is_sparse = false;
  std::string_view message;  // values in the typed fields are decoded only when needed
};

struct GraphProto;

struct AttributeProto {
  std::string_view name;
  std::string_view reference;  // inside a function: the caller's attribute that stands here
  int64_t type = 0;
  std::optional<float> real;
  std::optional<int64_t> integer;
  std::optional<std::string_view> string;
  std::vector<float> reals;
  std::vector<int64_t> integers;
  std::vector<std::string_view> strings;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  std::string_view domain;  // empty for ONNX's own
  std::string_view overload;
  std::vector<std::string_view> inputs;  // an empty name is an absent one
  std::vector<std::string_view> outputs;
  std::vector<AttributeProto> attributes;

  // Its name, or else its first output's.
  std::string_view label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
};

struct InputProto {
  std::string_view name;
  bool is_tensor = false;
  int64_t data_type = 0;
  std::optional<std::vector<DeclaredExtent>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<InputProto> inputs;
  std::vector<std::string_view> outputs;
  std::vector<std::string_view> declarations;  // of outputs and inner tensors, not yet read
};

struct Opset {
  std::string_view domain;
  int64_t version = 0;
};

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> attribute_names;
  std::vector<AttributeProto> defaults;
  std::vector<Opset> opsets;
  GraphProto body;
};

struct ModelProto {
  std::vector<Opset> opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::string_view states;  // the metadata "cuboid.state"
};

// Fails on a damaged file.
ModelProto read_model(std::string_view bytes);

// What the file says of an output or an inner tensor, if anything.
std::optional<InputProto> find_declaration(const GraphProto& graph, std::string_view name);

// The contents of a tensor's typed fields, each element as the bits that it has there.
std::vector<uint64_t> read_typed_values(const TensorProto& tensor);

}  // namespace cuboid::importer::onnx
