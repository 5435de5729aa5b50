#include "import/onnx/model.hpp"

#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>

#include "base/error.hpp"
#include "import/common/node_limit.hpp"

namespace cuboid::importer::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// protozero only asserts a field's wire type, so every switch is on the tag and the type together.
constexpr uint32_t varint(uint32_t tag) { return tag_and_type(tag, pbf_wire_type::varint); }
constexpr uint32_t fixed32(uint32_t tag) { return tag_and_type(tag, pbf_wire_type::fixed32); }
constexpr uint32_t fixed64(uint32_t tag) { return tag_and_type(tag, pbf_wire_type::fixed64); }
constexpr uint32_t sized(uint32_t tag) {
  return tag_and_type(tag, pbf_wire_type::length_delimited);
}

std::string_view view(pbf_reader& reader) {
  const protozero::data_view bytes = reader.get_view();
  return {bytes.data(), bytes.size()};
}

std::string_view domain(pbf_reader& reader) {
  const std::string_view name = view(reader);
  return name == "ai.onnx" ? std::string_view() : name;
}

// What a whole file's lists may grow to.
class Budget {
 public:
  template <typename T>
  void add(std::vector<T>& list, std::type_identity_t<T> item) {
    if constexpr (std::is_same_v<T, NodeProto>) {
      if (const auto excess = too_many_nodes(++nodes_))
        fail(ErrorKind::kUnsupported, "{}", *excess);
    }
    memory_.spend(sizeof item);
    list.push_back(std::move(item));
  }

  template <typename T, typename Range>
  void add_all(std::vector<T>& list, const Range& packed) {
    for (const auto value : packed) add(list, value);
  }

  template <typename T>
  std::shared_ptr<const T> shared(T item) {
    memory_.spend(sizeof item);
    return std::make_shared<T>(std::move(item));
  }

 private:
  DescriptionBudget memory_;
  size_t nodes_ = 0;
};

template <typename T, typename Range>
void append(std::vector<T>& values, const Range& packed) {
  for (const auto value : packed) values.push_back(value);
}

[[noreturn]] void fail_as_damaged(std::string_view symptom) {
  fail("this is not a whole ONNX model: {}; download or export it again", symptom);
}

std::pair<std::string_view, std::string_view> read_entry(pbf_reader reader) {
  std::pair<std::string_view, std::string_view> entry;
  while (reader.next()) {
    if (reader.tag_and_type() == sized(1)) {
      entry.first = view(reader);
    } else if (reader.tag_and_type() == sized(2)) {
      entry.second = view(reader);
    } else {
      reader.skip();
    }
  }
  return entry;
}

TensorProto read_tensor(Budget& budget, std::string_view message) {
  TensorProto tensor{.message = message};
  for (pbf_reader reader(message.data(), message.size()); reader.next();) {
    switch (reader.tag_and_type()) {
      case varint(1):
        budget.add(tensor.dims, reader.get_int64());
        break;
      case sized(1):
        budget.add_all(tensor.dims, reader.get_packed_int64());
        break;
      case varint(2):
        tensor.data_type = reader.get_int64();
        break;
      case sized(8):
        tensor.name = view(reader);
        break;
      case sized(9):
        tensor.raw_data = view(reader);
        break;
      case sized(13):
        budget.add(tensor.external_data, read_entry(reader.get_message()));
        break;
      case varint(14):
        tensor.is_external = reader.get_int64() == 1;
        break;
      default:
        reader.skip();
    }
  }
  return tensor;
}

// Only its name is kept, so that a node that reads it can be refused.
TensorProto read_sparse_tensor(Budget& budget, pbf_reader reader) {
  TensorProto tensor;
  if (reader.next(1, pbf_wire_type::length_delimited)) tensor = read_tensor(budget, view(reader));
  tensor.is_sparse = true;
  return tensor;
}

GraphProto read_graph(Budget& budget, pbf_reader reader, int depth);

AttributeProto read_attribute(Budget& budget, pbf_reader reader, int depth) {
  AttributeProto attribute;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1):
        attribute.name = view(reader);
        break;
      case fixed32(2):
        attribute.real = reader.get_float();
        break;
      case varint(3):
        attribute.integer = reader.get_int64();
        break;
      case sized(4):
        attribute.string = view(reader);
        break;
      case sized(5):
        attribute.tensor = budget.shared(read_tensor(budget, view(reader)));
        break;
      case sized(6):
        attribute.graph = budget.shared(read_graph(budget, reader.get_message(), depth + 1));
        break;
      case fixed32(7):
        budget.add(attribute.reals, reader.get_float());
        break;
      case sized(7):
        budget.add_all(attribute.reals, reader.get_packed_float());
        break;
      case varint(8):
        budget.add(attribute.integers, reader.get_int64());
        break;
      case sized(8):
        budget.add_all(attribute.integers, reader.get_packed_int64());
        break;
      case sized(9):
        budget.add(attribute.strings, view(reader));
        break;
      case varint(20):
        attribute.type = reader.get_int64();
        break;
      case sized(21):
        attribute.reference = view(reader);
        break;
      default:
        reader.skip();
    }
  }
  // Writers that follow proto3 leave out a value of zero.
  if (attribute.type == 1 && !attribute.real) attribute.real = 0;
  if (attribute.type == 2 && !attribute.integer) attribute.integer = 0;
  if (attribute.type == 3 && !attribute.string) attribute.string = "";
  return attribute;
}

NodeProto read_node(Budget& budget, pbf_reader reader, int depth) {
  NodeProto node;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1):
        budget.add(node.inputs, view(reader));
        break;
      case sized(2):
        budget.add(node.outputs, view(reader));
        break;
      case sized(3):
        node.name = view(reader);
        break;
      case sized(4):
        node.op_type = view(reader);
        break;
      case sized(5):
        budget.add(node.attributes, read_attribute(budget, reader.get_message(), depth));
        break;
      case sized(7):
        node.domain = domain(reader);
        break;
      case sized(8):
        node.overload = view(reader);
        break;
      default:
        reader.skip();
    }
  }
  return node;
}

DeclaredExtent read_extent(pbf_reader reader) {
  DeclaredExtent extent;
  while (reader.next()) {
    if (reader.tag_and_type() == varint(1)) {
      if (const int64_t size = reader.get_int64(); size >= 0) extent.size = size;
    } else if (reader.tag_and_type() == sized(2)) {
      extent.name = view(reader);
    } else {
      reader.skip();
    }
  }
  return extent;
}

void read_tensor_type(Budget& budget, pbf_reader reader, InputProto& input) {
  input.is_tensor = true;
  while (reader.next()) {
    if (reader.tag_and_type() == varint(1)) {
      input.data_type = reader.get_int64();
    } else if (reader.tag_and_type() == sized(2)) {
      input.shape.emplace();
      for (pbf_reader shape = reader.get_message();
           shape.next(1, pbf_wire_type::length_delimited);) {
        budget.add(*input.shape, read_extent(shape.get_message()));
      }
    } else {
      reader.skip();
    }
  }
}

InputProto read_value_info(Budget& budget, pbf_reader reader) {
  InputProto input;
  while (reader.next()) {
    if (reader.tag_and_type() == sized(1)) {
      input.name = view(reader);
    } else if (reader.tag_and_type() == sized(2)) {
      if (pbf_reader type = reader.get_message(); type.next(1, pbf_wire_type::length_delimited)) {
        read_tensor_type(budget, type.get_message(), input);
      }
    } else {
      reader.skip();
    }
  }
  return input;
}

InputProto read_declaration(Budget& budget, std::string_view bytes) {
  return read_value_info(budget, {bytes.data(), bytes.size()});
}

GraphProto read_graph(Budget& budget, pbf_reader reader, int depth) {
  if (depth > kDeepestNesting) {
    fail(ErrorKind::kUnsupported, "its subgraphs nest more than {} deep", kDeepestNesting);
  }
  GraphProto graph;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1):
        budget.add(graph.nodes, read_node(budget, reader.get_message(), depth));
        break;
      case sized(5):
        budget.add(graph.initializers, read_tensor(budget, view(reader)));
        break;
      case sized(11):
        budget.add(graph.inputs, read_value_info(budget, reader.get_message()));
        break;
      case sized(12):
        budget.add(graph.declarations, view(reader));
        budget.add(graph.outputs, read_declaration(budget, graph.declarations.back()).name);
        break;
      case sized(13):
        budget.add(graph.declarations, view(reader));
        break;
      case sized(15):
        budget.add(graph.initializers, read_sparse_tensor(budget, reader.get_message()));
        break;
      default:
        reader.skip();
    }
  }
  return graph;
}

Opset read_opset(pbf_reader reader) {
  Opset opset;
  while (reader.next()) {
    if (reader.tag_and_type() == sized(1)) {
      opset.domain = domain(reader);
    } else if (reader.tag_and_type() == varint(2)) {
      opset.version = reader.get_int64();
    } else {
      reader.skip();
    }
  }
  return opset;
}

void read_metadata(pbf_reader reader, ModelProto& model) {
  std::string_view key;
  std::string_view value;
  while (reader.next()) {
    if (reader.tag_and_type() == sized(1) || reader.tag_and_type() == sized(2)) {
      std::string_view& target = reader.tag() == 1 ? key : value;
      const protozero::data_view view = reader.get_view();
      target = {view.data(), view.size()};
    } else {
      reader.skip();
    }
  }
  if (key == "cuboid.state") model.states = value;
}

FunctionProto read_function(Budget& budget, pbf_reader reader) {
  FunctionProto function;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case sized(1):
        function.name = view(reader);
        break;
      case sized(4):
        budget.add(function.body.inputs, {.name = view(reader)});
        break;
      case sized(5):
        budget.add(function.body.outputs, view(reader));
        break;
      case sized(6):
        budget.add(function.attribute_names, view(reader));
        break;
      case sized(7):
        budget.add(function.body.nodes, read_node(budget, reader.get_message(), 0));
        break;
      case sized(9):
        budget.add(function.opsets, read_opset(reader.get_message()));
        break;
      case sized(10):
        function.domain = domain(reader);
        break;
      case sized(11):
        budget.add(function.defaults, read_attribute(budget, reader.get_message(), 0));
        break;
      case sized(13):
        function.overload = view(reader);
        break;
      default:
        reader.skip();
    }
  }
  return function;
}

}  // namespace

ModelProto read_model(std::string_view bytes) {
  ModelProto model;
  Budget budget;
  bool has_graph = false;
  try {
    for (pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
      switch (reader.tag_and_type()) {
        case sized(7):
          model.graph = read_graph(budget, reader.get_message(), 0);
          has_graph = true;
          break;
        case sized(8):
          budget.add(model.opsets, read_opset(reader.get_message()));
          break;
        case sized(14):
          read_metadata(reader.get_message(), model);
          break;
        case sized(25):
          budget.add(model.functions, read_function(budget, reader.get_message()));
          break;
        default:
          reader.skip();
      }
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail_as_damaged(
        text("it ends early, after {} bytes, as a download does that was cut short", bytes.size()));
  } catch (const protozero::exception&) {
    fail_as_damaged("it is damaged, or in another format");
  }
  if (!has_graph) fail_as_damaged("it has no graph");
  return model;
}

std::optional<InputProto> find_declaration(const GraphProto& graph, std::string_view name) {
  Budget budget;
  try {
    for (const std::string_view bytes : graph.declarations) {
      if (InputProto found = read_declaration(budget, bytes); found.name == name) return found;
    }
  } catch (const protozero::exception&) {
    fail_as_damaged("what it says of its inner tensors is damaged");
  }
  return std::nullopt;
}

std::vector<uint64_t> read_typed_values(const TensorProto& tensor) {
  constexpr uint32_t kFloats = 4;
  constexpr uint32_t kInt32s = 5;
  constexpr uint32_t kInt64s = 7;
  constexpr uint32_t kDoubles = 10;
  constexpr uint32_t kUint64s = 11;
  std::vector<uint64_t> values;
  try {
    for (pbf_reader reader(tensor.message.data(), tensor.message.size()); reader.next();) {
      switch (reader.tag_and_type()) {
        case fixed32(kFloats):
          values.push_back(reader.get_fixed32());
          break;
        case sized(kFloats):
          append(values, reader.get_packed_fixed32());
          break;
        case fixed64(kDoubles):
          values.push_back(reader.get_fixed64());
          break;
        case sized(kDoubles):
          append(values, reader.get_packed_fixed64());
          break;
        case varint(kInt32s):
        case varint(kInt64s):
        case varint(kUint64s):
          values.push_back(reader.get_uint64());
          break;
        case sized(kInt32s):
        case sized(kInt64s):
        case sized(kUint64s):
          append(values, reader.get_packed_uint64());
          break;
        default:
          reader.skip();
      }
    }
  } catch (const protozero::exception&) {
    fail_as_damaged(text("the values of \"{}\" are damaged", tensor.name));
  }
  return values;
}

}  // namespace cuboid::importer::onnx
