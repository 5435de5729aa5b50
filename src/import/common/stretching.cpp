#include "import/common/stretching.hpp"

#include <algorithm>

#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/common/run_facts.hpp"

namespace cuboid::importer {
namespace {

bool may_stretch(GraphBuilder& builder, const Dim& extent, const Dim& other) {
  const RunFacts& facts = builder.run_facts();
  const auto own = facts.loose_symbols.find(extent.as_symbol().value_or(-1));
  if (own == facts.loose_symbols.end() || other == Dim(1) || facts.is_counted(other)) return false;
  return std::ranges::none_of(builder.graph().signature().inputs[own->second].type.shape,
                              [&](const Dim& sibling) {
                                const auto symbol = sibling.as_symbol();
                                return symbol && has_symbol(other, *symbol, *symbol + 1);
                              });
}

Value stretched(Value x, int axis, const Dim& length) {
  GraphBuilder& builder = x.builder();
  const Dim extent = x.extent(axis);
  const std::string reason = text("{}: the extent {} must be 1 or {}", builder.origin_text(),
                                  builder.describe(extent), builder.describe(length));
  builder.graph().require({length, Requirement::Relation::kAtLeast, extent, reason});
  builder.graph().require(
      {extent, Requirement::Relation::kAtLeast, min(extent - 1, 1) * length, reason});
  return take(x, binary(ScalarOp::kMin, iota(builder, length), builder.dim_scalar(extent - 1)),
              checked_axis(axis, x.rank()));
}

// `axis` counts from the end.
void stretch_pair(Value& a, Value& b, int axis) {
  RunFacts& facts = a.builder().run_facts();
  const Dim left = a.extent(axis);
  const Dim right = b.extent(axis);
  // A weight tells what the model was made for.
  bool stretches_a = !b.constant() && may_stretch(a.builder(), left, right);
  bool stretches_b = !a.constant() && may_stretch(a.builder(), right, left);
  Dim length = stretches_a ? right : left;
  if (stretches_a && stretches_b) {
    facts.could_stretch_both = true;
    if (facts.stretches_both) {
      length = max(left, right);
    } else {
      stretches_a = left.as_symbol() > right.as_symbol();
      stretches_b = !stretches_a;
      length = stretches_a ? right : left;
    }
  }
  if (stretches_a) a = stretched(a, axis, length);
  if (stretches_b) b = stretched(b, axis, length);
}

}  // namespace

void find_loose_symbols(GraphBuilder& builder,
                        const std::vector<std::vector<DeclaredExtent>>& declared) {
  const std::vector<Port>& inputs = builder.graph().signature().inputs;
  if (inputs.size() < 2) return;
  std::map<std::string_view, int> name_counts;
  std::map<std::optional<int>, int> symbol_counts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const DeclaredExtent& extent : declared[i]) ++name_counts[extent.name];
    for (const Dim& extent : inputs[i].type.shape) ++symbol_counts[extent.as_symbol()];
  }
  for (int i = 0; i < std::ssize(inputs); ++i) {
    for (int axis = 0; axis < inputs[i].type.rank(); ++axis) {
      const std::optional<int> symbol = inputs[i].type.shape[axis].as_symbol();
      if (!symbol || symbol_counts[symbol] > 1) continue;
      const std::string& name = declared[i][axis].name;
      if (name.empty() || name_counts[name] == 1) builder.run_facts().loose_symbols[*symbol] = i;
    }
  }
}

std::vector<Value> stretched_together(std::vector<Value> operands) {
  if (operands.empty() || operands[0].builder().run_facts().loose_symbols.empty()) return operands;
  for (auto a = operands.begin(); a != operands.end(); ++a) {
    for (auto b = a + 1; b != operands.end(); ++b) {
      for (int axis = -std::min(a->rank(), b->rank()); axis < 0; ++axis) stretch_pair(*a, *b, axis);
    }
  }
  return operands;
}

Value stretched_towards(Value x, const Shape& shape) {
  for (int axis = -std::min<int>(x.rank(), static_cast<int>(shape.size())); axis < 0; ++axis) {
    const Dim& length = *(shape.end() + axis);
    if (may_stretch(x.builder(), x.extent(axis), length)) x = stretched(x, axis, length);
  }
  return x;
}

}  // namespace cuboid::importer
