#include "export/onnx_writer.hpp"

#include <algorithm>
#include <array>
#include <protozero/pbf_writer.hpp>

#include "base/error.hpp"

// Field numbers are onnx.proto's.
namespace cuboid::exporter {
namespace {

using protozero::pbf_writer;

constexpr size_t kSharedBytes = 64;
constexpr double kLargestModelBytes = 0x1p31 - 0x1p26;  // protobuf's limit, less room for the nodes

struct AttributeEncoder {
  enum Type : uint8_t { kFloat = 1, kInt = 2, kString = 3, kGraph = 5, kFloats = 6, kInts = 7 };
  pbf_writer& out;

  Type operator()(float value) const {
    out.add_float(2, value);
    return kFloat;
  }
  Type operator()(int64_t value) const {
    out.add_int64(3, value);
    return kInt;
  }
  Type operator()(const std::string& value) const {
    out.add_string(4, value);
    return kString;
  }
  Type operator()(const Subgraph& value) const {
    out.add_message(6, value.encoded);
    return kGraph;
  }
  Type operator()(const std::vector<float>& values) const {
    for (const float value : values) out.add_float(7, value);
    return kFloats;
  }
  Type operator()(const Extents& values) const {
    for (const int64_t value : values) out.add_int64(8, value);
    return kInts;
  }
};

void encode_node(pbf_writer out, const OnnxNode& node) {
  for (const Name& name : node.inputs) out.add_string(1, name);
  for (const Name& name : node.outputs) out.add_string(2, name);
  out.add_string(3, node.outputs[0]);
  out.add_string(4, node.op);
  for (const auto& [name, value] : node.attributes) {
    pbf_writer attribute(out, 5);
    attribute.add_string(1, name);
    attribute.add_enum(20, std::visit(AttributeEncoder{attribute}, value));
  }
}

void encode_port(pbf_writer out, const OnnxPort& port) {
  std::string shape;  // apart, since protozero leaves out an empty message, which is a scalar's
  pbf_writer axes(shape);
  for (const auto& extent : port.shape) {
    pbf_writer axis(axes, 1);
    if (const auto* value = std::get_if<int64_t>(&extent)) {
      axis.add_int64(1, *value);
    } else {
      axis.add_string(2, std::get<std::string>(extent));
    }
  }
  out.add_string(1, port.name);
  pbf_writer type(out, 2);
  pbf_writer tensor(type, 1);
  tensor.add_int64(1, onnx_type(port.type));
  tensor.add_message(2, shape);
}

void encode_graph(pbf_writer& out, const std::vector<OnnxNode>& nodes,
                  const std::vector<OnnxPort>& inputs, const std::vector<OnnxPort>& outputs) {
  for (const OnnxNode& node : nodes) encode_node({out, 1}, node);
  out.add_string(2, "graph");
  for (const OnnxPort& port : inputs) encode_port({out, 11}, port);
  for (const OnnxPort& port : outputs) encode_port({out, 12}, port);
}

}  // namespace

Name OnnxWriter::fresh_name(const std::string& hint) {
  Name name = hint;
  while (!taken_.insert(name).second) name = text("{}_{}", hint, ++counts_[hint]);
  return name;
}

Name OnnxWriter::constant(const Tensor& value, const std::string& hint) {
  const auto add_new = [&] { return constants_.emplace_back(fresh_name(hint), value).first; };
  if (value.bytes().size() > kSharedBytes) return add_new();
  Name& name = small_constants_[text("{}{}{}", name_of(value.type()), to_text(value.extents()),
                                     value.bytes().chars())];
  if (name.empty()) name = add_new();
  return name;
}

OnnxNode* OnnxWriter::producer(const Name& name) {
  std::vector<OnnxNode>& nodes = graphs_.back();
  const auto found = std::find_if(nodes.rbegin(), nodes.rend(),
                                  [&](const OnnxNode& node) { return node.outputs[0] == name; });
  return found == nodes.rend() ? nullptr : &*found;
}

Subgraph OnnxWriter::end_subgraph(const std::vector<OnnxPort>& inputs,
                                  const std::vector<OnnxPort>& outputs) {
  Subgraph result;
  pbf_writer out(result.encoded);
  encode_graph(out, graphs_.back(), inputs, outputs);
  graphs_.pop_back();
  return result;
}

std::string OnnxWriter::model(int opset, const std::vector<OnnxPort>& inputs,
                              const std::vector<OnnxPort>& outputs) const {
  double bytes = 0;
  for (const auto& [name, value] : constants_) bytes += static_cast<double>(value.bytes().size());
  if (bytes > kLargestModelBytes) {
    fail(ErrorKind::kUnsupported,
         "its weights take {}, and one ONNX file holds 2 GiB; export it in parts, with --outputs",
         byte_size_text(bytes));
  }
  std::string encoded;
  pbf_writer out(encoded);
  // The oldest format that has the opset, since old parsers warn of a newer one.
  out.add_int64(1, opset <= 9 ? 4 : (opset <= 11 ? 6 : (opset <= 13 ? 7 : (opset <= 18 ? 8 : 9))));
  out.add_string(2, "cuboid");
  pbf_writer(out, 8).add_int64(2, opset);
  pbf_writer graph(out, 7);
  encode_graph(graph, graphs_[0], inputs, outputs);
  for (const auto& [name, value] : constants_) {
    pbf_writer tensor(graph, 5);
    for (const int64_t extent : value.extents()) tensor.add_int64(1, extent);
    tensor.add_int64(2, onnx_type(value.type()));
    tensor.add_string(8, name);
    const std::string_view bytes = value.bytes().chars();
    tensor.add_bytes(9, protozero::data_view(bytes.begin(), bytes.size()));
  }
  graph.commit();
  return encoded;
}

}  // namespace cuboid::exporter
