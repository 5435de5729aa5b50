#include "cpu/held_levels.hpp"

#include <algorithm>

#include "cpu/integers.hpp"
#include "cpu/kernels/depthwise.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/kernels/quantiser_form.hpp"

namespace cuboid::cpu {
namespace {

bool is_8_bits(DType type) { return type == DType::kU8 || type == DType::kI8; }
int last_of(const Expr& expr) { return static_cast<int>(expr.code.size()) - 1; }

bool dequantises_first_input(const Graph& graph, const Node& node) {
  const auto* reduce = node.as<Reduce>();
  return (reduce != nullptr && reduce->kind != Reduce::Kind::kProduct) ||
         node.as<NormCoefficients>() != nullptr || is_staged_depthwise(graph, node);
}

// What follows the instruction `cut`, as an expression of that alone.
std::optional<Expr> rest_after(const Expr& expr, int cut) {
  Expr rest = expr;
  constexpr int kMark = -1;
  rest.code[cut] = {.op = ScalarOp::kOperand, .type = expr.code[cut].type, .integer = kMark};
  rest = rest.simplified(last_of(rest));
  for (Instruction& step : rest.code) {
    if (step.op == ScalarOp::kOperand && std::exchange(step.integer, 0) != kMark)
      return std::nullopt;
  }
  return rest;
}

// A Map's expression or a layer's epilogue, with its operands; a layer's own result is kOwn.
struct Formula {
  static constexpr ValueId kOwn = -1;
  Expr expr;
  std::vector<ValueId> operands;
};

class Holder {
 public:
  Holder(const Graph& source, Graph& target)
      : source_(source),
        target_(target),
        readers_(source.readers()),
        ids_(source.value_count()),
        dequantisers_(source.value_count()),
        is_taken_(source.nodes().size()) {}

  std::vector<ValueId> run() {
    for (size_t i = 0; i < source_.inputs().size(); ++i)
      ids_[source_.inputs()[i]] = target_.inputs()[i];
    for (const Node& node : source_.nodes()) {
      if (node.as<Input>() == nullptr && !is_taken_[&node - source_.nodes().data()]) add(node);
    }
    return floats_of(source_.outputs());
  }

 private:
  bool is_output(ValueId value) const { return std::ranges::count(source_.outputs(), value) > 0; }

  // Its kernel may read levels in its epilogue, and give them.
  bool takes_levels(const Node& node) const {
    return (node.as<Map>() != nullptr && node.epilogue.expr.empty()) ||
           is_integer_convolution(node) ||
           (is_staged_depthwise(source_, node) &&
            compiles(node.epilogue.expr, node.epilogue.operands));
  }

  bool compiles(const Expr& expr, const std::vector<ValueId>& others) const {
    std::vector<Operand> operands = {{DType::kF32, {1}}};
    for (const ValueId value : others) operands.push_back({source_.type(value).element, {1}});
    return expr.empty() || std::holds_alternative<MapProgram>(compile_map(expr, operands, {1}));
  }

  bool may_be_levels(ValueId value) const {
    return !is_output(value) && std::ranges::all_of(readers_[value], [&](NodeId id) {
      const Node& reader = source_.nodes()[id];
      if (reader.inputs[0] == value && dequantises_first_input(source_, reader))
        return std::ranges::count(reader.reads(), value) == 1;
      return takes_levels(reader) &&
             (reader.as<Map>() != nullptr || std::ranges::count(reader.inputs, value) == 0);
    });
  }

  // Each reader gets a Map of its own for levels, and takes it in when it is lowered.
  std::vector<ValueId> floats_of(std::vector<ValueId> values, const Origin& origin = {}) {
    for (ValueId& value : values) {
      const Expr& dequantiser = dequantisers_[value];
      value =
          dequantiser.empty() ? ids_[value] : target_.add(Map{dequantiser}, {ids_[value]}, origin);
    }
    return values;
  }

  // In the new graph's values.
  Formula translated(const Formula& given) const {
    Formula result;
    std::vector<int> operands;
    for (const ValueId value : given.operands) {
      const bool is_own = value == Formula::kOwn;
      const ValueId id = is_own ? value : ids_[value];
      int read = result.expr.operand(static_cast<int>(result.operands.size()),
                                     is_own ? DType::kF32 : target_.type(id).element);
      if (!is_own && !dequantisers_[value].empty())
        read = result.expr.splice(dequantisers_[value], {&read, 1});
      operands.push_back(read);
      result.operands.push_back(id);
    }
    result.expr = result.expr.simplified(result.expr.splice(given.expr, operands));
    return result;
  }

  // The passes give a float convolution no epilogue that ends in levels.
  const Node* quantiser_after(const Node& node) const {
    const ValueId value = node.outputs[0];
    if (!node.epilogue.expr.empty() || !is_staged_depthwise(source_, node) ||
        readers_[value].size() != 1 || is_output(value))
      return nullptr;
    const Node& map = source_.nodes()[readers_[value][0]];
    if (map.as<Map>() == nullptr || !map.epilogue.expr.empty() || map.inputs[0] != value ||
        source_.shape(map.outputs[0]) != source_.shape(value) ||
        !is_8_bits(map.as<Map>()->expr.type()))
      return nullptr;
    const std::vector<ValueId> others(map.inputs.begin() + 1, map.inputs.end());
    const bool are_ready = std::ranges::all_of(others, [&](ValueId other) {
      return source_.constant(other) != nullptr && source_.type(other).element == DType::kF32;
    });
    return are_ready && compiles(map.as<Map>()->expr, others) ? &map : nullptr;
  }

  void add(const Node& node) {
    if (const Node* map = quantiser_after(node)) {
      is_taken_[map - source_.nodes().data()] = true;
      Node joined = node;
      joined.epilogue = {map->as<Map>()->expr, {map->inputs.begin() + 1, map->inputs.end()}};
      joined.outputs = map->outputs;
      joined.origin.merge(map->origin);
      for (const ValueId constant : joined.epilogue.operands) {
        const NodeId id = source_.producer_id(constant);
        if (id < &node - source_.nodes().data() || is_taken_[id]) continue;
        is_taken_[id] = true;
        add(source_.nodes()[id]);
      }
      return add_with_formula(joined);
    }
    if ((node.as<Map>() != nullptr || !node.epilogue.expr.empty()) && takes_levels(node))
      return add_with_formula(node);
    ValueId next =
        target_.add(node.op, floats_of(node.inputs, node.origin), node.origin,
                    {node.epilogue.expr, floats_of(node.epilogue.operands, node.origin)});
    for (const ValueId output : node.outputs) ids_[output] = next++;
  }

  void add_with_formula(const Node& node) {
    const ValueId value = node.outputs[0];
    const auto* map = node.as<Map>();
    Formula formula = map != nullptr ? Formula{map->expr, node.inputs}
                                     : Formula{node.epilogue.expr, node.epilogue.operands};
    if (map == nullptr) formula.operands.insert(formula.operands.begin(), Formula::kOwn);
    formula = translated(formula);
    Expr& expr = formula.expr;
    if (const std::optional<DequantiserForm> end = match_dequantiser(expr.code, last_of(expr));
        end && may_be_levels(value)) {
      dequantisers_[value] = *rest_after(expr, end->levels);
      const Instruction& levels = expr.code[end->levels];
      if (map != nullptr && levels.op == ScalarOp::kOperand && formula.operands.size() == 1) {
        ids_[value] = formula.operands[0];
        return;
      }
      expr = expr.simplified(end->levels);
    }
    if (map != nullptr) {
      ids_[value] = target_.add(Map{expr}, formula.operands, node.origin);
      return;
    }
    std::optional<Expr> rest;
    for (int i = 0; i < last_of(expr) && is_8_bits(expr.type()) && !rest; ++i) {
      if (is_8_bits(expr.code[i].type) && match_quantiser(expr.code, i)) rest = rest_after(expr, i);
      if (rest) expr = expr.simplified(i);
    }
    ids_[value] = target_.add(node.op, floats_of(node.inputs, node.origin), node.origin,
                              {expr, {formula.operands.begin() + 1, formula.operands.end()}});
    if (rest) ids_[value] = target_.add(Map{*rest}, {ids_[value]}, node.origin);
  }

  const Graph& source_;
  Graph& target_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<ValueId> ids_;
  std::vector<Expr> dequantisers_;  // of the values whose ids are their levels
  std::vector<bool> is_taken_;      // the nodes that were added ahead of their turn
};

}  // namespace

bool is_staged_depthwise(const Graph& graph, const Node& node) {
  const Tensor* weights = node.as<Conv>() != nullptr ? graph.constant(node.inputs[1]) : nullptr;
  return weights != nullptr && weights->type() == DType::kF32 &&
         suits_staged_depthwise(*node.as<Conv>(), weights->extents());
}

Graph with_levels_held(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), is_integer_convolution)) return graph;
  Graph held = graph.rebuilt([&](Graph& target) { return Holder(graph, target).run(); });
  mark_integer_convolutions(held);
  return held;
}

std::optional<HeldLevels> held_levels(const Graph& graph, const Node& node) {
  if (!dequantises_first_input(graph, node)) return std::nullopt;
  const Node& producer = graph.producer(node.inputs[0]);
  const auto* map = producer.as<Map>();
  if (map == nullptr || producer.inputs.size() != 1 || !producer.epilogue.expr.empty())
    return std::nullopt;
  const std::optional<DequantiserForm> form = match_dequantiser(map->expr.code, last_of(map->expr));
  if (!form || map->expr.code[form->levels].op != ScalarOp::kOperand) return std::nullopt;
  const ValueId levels = producer.inputs[0];
  return HeldLevels{levels,
                    {form->zero_point, form->scale, graph.type(levels).element == DType::kI8}};
}

}  // namespace cuboid::cpu
