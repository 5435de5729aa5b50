#include "ir/signature.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace cuboid {
namespace {

bool holds(const Requirement& requirement, std::span<const int64_t> symbols) {
  const int64_t left = requirement.left.evaluate(symbols);
  const int64_t right = requirement.right.evaluate(symbols);
  return requirement.relation == Requirement::Relation::kEqual ? left == right : left >= right;
}

std::string inputs_text(const Signature& signature, std::span<const Extents> inputs) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    parts.push_back(text("\"{}\" {}", signature.inputs[i].name, to_text(inputs[i])));
  }
  return join(parts, ", ");
}

// Symbols that have no value yet are 0.
void bind_input(const Signature& signature, const Port& port, const Extents& extents,
                std::vector<int64_t>& symbols) {
  const Shape& shape = port.type.shape;
  const auto refuse = [&](const std::string& detail) {
    fail("input \"{}\" has shape {}, but the model needs {}: {}", port.name, to_text(extents),
         to_text(shape, signature.symbols), detail);
  };
  if (extents.size() != shape.size()) refuse(text("{} axes, not {}", shape.size(), extents.size()));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<int> symbol = shape[axis].as_symbol();
    if (!symbol) {
      if (shape[axis] != extents[axis]) {
        refuse(text("axis {} must be {}", axis, shape[axis].to_text(signature.symbols)));
      }
      continue;
    }
    int64_t& value = symbols.at(*symbol);
    const std::string& name = signature.symbols[*symbol];
    if (extents[axis] < 1) refuse(text("{} must be at least 1", name));
    if (value != 0 && value != extents[axis]) {
      refuse(text("{} is {} on axis {}, and {} before it", name, extents[axis], axis, value));
    }
    value = extents[axis];
  }
}

// While searching, an overflow or a division by zero only rules a candidate out.
bool holds_quietly(const Requirement& requirement, std::span<const int64_t> symbols) {
  try {
    return holds(requirement, symbols);
  } catch (const Error&) {
    return false;
  }
}

bool all_hold(std::span<const Requirement> requirements, std::span<const int64_t> symbols) {
  // The last is the likeliest to fail.
  return std::all_of(requirements.rbegin(), requirements.rend(),
                     [&](const Requirement& each) { return holds_quietly(each, symbols); });
}

// Moves one symbol, as little as it can, so that all of `requirements` hold.
bool move_one_symbol(std::span<const Requirement> requirements, std::vector<int64_t>& symbols) {
  const auto try_value = [&](int64_t& symbol, int64_t value) {
    const int64_t before = std::exchange(symbol, value);
    if (value >= 1 && all_hold(requirements, symbols)) return true;
    symbol = before;
    return false;
  };
  constexpr int64_t kFarthestMove = 1024;
  for (int64_t move = 1; move <= kFarthestMove; ++move) {
    for (int64_t& symbol : symbols) {
      if (try_value(symbol, symbol + move) || try_value(symbol, symbol - move)) return true;
    }
  }
  for (const Dim& side : {requirements.back().left, requirements.back().right}) {
    for (int64_t& symbol : symbols) {
      if (side.is_constant() && try_value(symbol, side.value())) return true;
    }
  }
  return false;
}

bool repair(std::span<const Requirement> requirements, std::vector<int64_t>& symbols) {
  for (size_t i = 0; i < requirements.size(); ++i) {
    if (holds_quietly(requirements[i], symbols)) continue;
    if (!move_one_symbol(requirements.first(i + 1), symbols)) return false;
  }
  return true;
}

std::vector<int64_t> uniform_symbols(const Signature& signature, int64_t size) {
  std::vector<int64_t> symbols(signature.symbols.size(), size);
  for (const Port& input : signature.inputs) {
    if (input.type.rank() < 2) continue;
    if (const auto batch = input.type.shape[0].as_symbol()) symbols.at(*batch) = 1;
  }
  return symbols;
}

}  // namespace

std::vector<State> states_of(const Signature& signature) {
  std::vector<State> states;
  for (int back = signature.state_count; back > 0; --back) {
    states.push_back({*(signature.inputs.end() - back), *(signature.outputs.end() - back)});
  }
  return states;
}

Signature without_states(Signature signature) {
  signature.inputs.resize(signature.inputs.size() - signature.state_count);
  signature.outputs.resize(signature.outputs.size() - signature.state_count);
  signature.state_count = 0;
  return signature;
}

Signature callers_view(Signature signature) {
  signature = without_states(std::move(signature));
  if (signature.counts.empty()) return signature;
  const TensorType list{DType::kI64, {static_cast<int64_t>(signature.counts.size())}};
  expect(!signature.outputs.empty() && signature.outputs.back().type == list,
         "the counts are the last output");
  signature.outputs.pop_back();
  return signature;
}

std::vector<int64_t> bind_symbols(const Signature& signature, std::span<const Extents> inputs) {
  const size_t own = signature.inputs.size() - signature.state_count;
  if (inputs.size() != own && inputs.size() != signature.inputs.size()) {
    fail("the model takes {} inputs, but got {}", own, inputs.size());
  }
  inputs = inputs.first(own);
  std::vector<int64_t> symbols(signature.symbols.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    bind_input(signature, signature.inputs[i], inputs[i], symbols);
  }
  std::replace(symbols.begin(), symbols.end(), 0, 1);  // those that no input mentions

  for (const Requirement& requirement : signature.requirements) {
    if (holds(requirement, symbols)) continue;
    const bool equal = requirement.relation == Requirement::Relation::kEqual;
    fail("the model cannot take {}: {}; {} must be {} {}, but here that is {} against {}",
         inputs_text(signature, inputs), requirement.reason,
         requirement.left.to_text(signature.symbols), equal ? "equal to" : "at least",
         requirement.right.to_text(signature.symbols), requirement.left.evaluate(symbols),
         requirement.right.evaluate(symbols));
  }
  return symbols;
}

std::vector<int64_t> typical_symbols(const Signature& signature) {
  // Multiples of a large power of two suit the strides of most networks.
  for (const int64_t size : {64, 96, 128, 32, 224, 256, 48, 16}) {
    std::vector<int64_t> symbols = uniform_symbols(signature, size);
    if (all_hold(signature.requirements, symbols)) return symbols;
  }
  for (const int64_t size : {64, 16, 256, 1}) {
    std::vector<int64_t> symbols = uniform_symbols(signature, size);
    if (repair(signature.requirements, symbols)) return symbols;
  }
  for (int64_t size = 1; size <= 512; ++size) {
    std::vector<int64_t> symbols = uniform_symbols(signature, size);
    if (all_hold(signature.requirements, symbols)) return symbols;
  }
  fail("found no values of {} that the model accepts; give an input's shape with --shape",
       join(signature.symbols, ", "));
}

}  // namespace cuboid
