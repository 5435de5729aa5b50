#include "export/export_onnx.hpp"

#include <algorithm>
#include <utility>

#include "export/emitter.hpp"
#include "export/tensorrt_rules.hpp"
#include "import/onnx/import_onnx.hpp"
#include "passes/pipeline.hpp"

namespace cuboid::exporter {
namespace {

constexpr int kUsualOpset = 17;

template <typename Test>
bool has_node(const Graph& graph, const Test& test) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return test(graph, node) ||
           (node.as<Scan>() != nullptr && has_node(*node.as<Scan>()->body, test));
  });
}

// The type that the target's inputs and outputs have in place of one that it lacks.
DType port_type(DType type, Target target) {
  if (target == Target::kStandard || type == DType::kBool || type == DType::kI8) return type;
  if (type == DType::kBF16) return target < Target::kTrt10 ? DType::kF32 : type;
  if (type == DType::kF64) return target < Target::kTrt82 ? DType::kF32 : type;
  if (is_float(type) || (type == DType::kU8 && target >= Target::kTrt86)) return type;
  return target == Target::kTrt10 && size_bytes(type) >= 4 && type != DType::kI32 ? DType::kI64
                                                                                  : DType::kI32;
}

class ModelWriter {
 public:
  ModelWriter(const Graph& graph, Target target, int opset) : graph_(graph), job_{target, opset} {}

  Exported run() {
    const Signature& signature = graph_.signature();
    std::vector<OnnxPort> inputs = ports(signature.inputs, graph_.inputs());
    std::vector<OnnxPort> outputs = ports(signature.outputs, graph_.outputs());
    job_.symbol_axes.resize(signature.symbols.size());
    std::vector<Name> sources;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorType& type = signature.inputs[i].type;
      for (int axis = 0; axis < type.rank(); ++axis) {
        if (const auto symbol = type.shape[axis].as_symbol())
          job_.symbol_axes[*symbol] = {inputs[i].name, axis};
      }
      const bool is_own = inputs[i].type == type.element;
      sources.push_back(is_own ? inputs[i].name : job_.writer.fresh_name(inputs[i].name));
      if (!is_own) pass_on(inputs[i].name, sources.back(), type.element);
    }
    const std::vector<Name> results = Emitter(job_, graph_, sources).run();
    std::vector<OnnxPort> distinct;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const OnnxPort& port = outputs[i];
      if (std::ranges::count(distinct, port.name, &OnnxPort::name) > 0) continue;
      distinct.push_back(port);
      if (std::ranges::count(inputs, port.name, &OnnxPort::name) > 0) continue;
      const bool is_own = port.type == signature.outputs[i].type.element;
      pass_on(results[i], port.name, is_own ? std::nullopt : std::optional(port.type));
    }
    result_.opset = job_.opset;
    result_.problems = std::move(job_.problems);
    if (!result_.problems.empty()) return std::move(result_);
    result_.file = job_.writer.model(job_.opset, inputs, distinct);
    read_back();
    return std::move(result_);
  }

 private:
  std::vector<OnnxPort> ports(const std::vector<Port>& own, const std::vector<ValueId>& values) {
    std::vector<Name> names;
    for (const Port& port : own) job_.writer.reserve(names.emplace_back(port.name));
    std::vector<OnnxPort> result = ports_of(graph_, values, names);
    for (OnnxPort& port : result) {
      const DType type = std::exchange(port.type, port_type(port.type, job_.target));
      if (type == port.type) continue;
      result_.warnings.push_back(text("\"{}\" becomes {}, since the target has no {}", port.name,
                                      name_of(port.type), name_of(type)));
    }
    return result;
  }

  void pass_on(const Name& from, const Name& to, std::optional<DType> type) {
    job_.writer.add({type ? "Cast" : "Identity",
                     {from},
                     {to},
                     type ? Attributes{{"to", onnx_type(*type)}} : Attributes{}});
  }

  void read_back() {
    TensorRtRules rules(job_.target);
    const bool has_rules = job_.target != Target::kStandard;
    const Bytes content = Bytes::copy_of(result_.file.data(), result_.file.size());
    ImportResult read =
        importer::onnx::import_onnx(content, "", has_rules ? rules.watching({}) : ImportOptions{});
    if (has_rules) rules.check_ports(read.graph.signature());
    read.problems.insert(read.problems.end(), rules.problems().begin(), rules.problems().end());
    for (ImportProblem& problem : read.problems) {
      std::vector<std::string> names = job_.origins[problem.node].names;
      if (names.empty()) names = {problem.node};
      for (const std::string& name : names) {
        problem.node = name;
        result_.problems.push_back(problem);
      }
    }
    result_.graph = std::move(read.graph);
  }

  const Graph& graph_;
  Job job_;
  Exported result_;
};

}  // namespace

Exported export_onnx(const Graph& graph, Target target) {
  if (!graph.signature().counts.empty()) {
    return {.problems = {{.node = graph.signature().outputs.front().name,
                          .op = "output",
                          .reason = "sizes and places that depend on the data are not written"}}};
  }
  const bool lacks_a_form = has_node(graph, [&](const Graph& own, const Node& node) {
    return (node.as<Quantize>() != nullptr || node.as<Dequantize>() != nullptr) &&
           !has_onnx_form(own, node, target);
  });
  const Graph tidied = passes::tidy(graph, [&](const Op& op) {
    const bool quantises =
        std::holds_alternative<Quantize>(op) || std::holds_alternative<Dequantize>(op);
    return can_emit(op) && !(quantises && lacks_a_form);
  });
  Exported result = ModelWriter(tidied, target, std::min(highest_opset(target), kUsualOpset)).run();
  if (result.problems.empty() || target != Target::kStandard) return result;
  return ModelWriter(tidied, target, highest_opset(target)).run();
}

}  // namespace cuboid::exporter
