#include "runtime/ports.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace cuboid {
namespace {

std::string_view without_slot(std::string_view name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

}  // namespace

std::optional<size_t> find_port(const std::vector<Port>& ports, std::string_view name) {
  auto port = std::ranges::find(ports, name, &Port::name);
  if (port == ports.end()) {
    port = std::ranges::find(ports, without_slot(name),
                             [](const Port& other) { return without_slot(other.name); });
  }
  if (port == ports.end()) return std::nullopt;
  return port - ports.begin();
}

std::string ports_text(const Signature& signature, const std::vector<Port>& ports) {
  std::vector<std::string> parts;
  for (const Port& port : ports) {
    parts.push_back(text("\"{}\" {}{}", port.name, name_of(port.type.element),
                         to_text(port.type.shape, signature.symbols)));
  }
  return parts.empty() ? "nothing" : join(parts, ", ");
}

std::vector<int64_t> symbols_for(const Signature& signature,
                                 const std::map<std::string, Extents>& shapes,
                                 std::span<const int64_t> fallback) {
  std::map<size_t, Extents> given;
  std::vector<int64_t> symbols(signature.symbols.size(), 0);
  for (const auto& [name, extents] : shapes) {
    const std::optional<size_t> index = find_port(signature.inputs, name);
    if (!index) {
      fail("a shape is given for \"{}\", but the model takes {}", name,
           ports_text(signature, signature.inputs));
    }
    given[*index] = extents;
    const Shape& shape = signature.inputs[*index].type.shape;
    for (size_t axis = 0; axis < std::min(shape.size(), extents.size()); ++axis) {
      if (const auto symbol = shape[axis].as_symbol()) symbols[*symbol] = extents[axis];
    }
  }
  for (size_t i = 0; i < fallback.size(); ++i) {
    if (symbols[i] == 0) symbols[i] = fallback[i];
  }
  // The shapes are checked together with typical values for what stays open.
  const bool stays_open =
      given.size() < signature.inputs.size() && std::ranges::count(symbols, 0) > 0;
  std::vector<int64_t> whole = stays_open ? typical_symbols(signature) : symbols;
  for (size_t i = 0; i < symbols.size(); ++i) {
    if (symbols[i] != 0) whole[i] = symbols[i];
  }
  std::vector<Extents> inputs = input_extents(signature, whole);
  for (const auto& [index, extents] : given) inputs[index] = extents;
  whole = bind_symbols(signature, inputs);
  return stays_open ? symbols : whole;
}

std::vector<Extents> input_extents(const Signature& signature, std::span<const int64_t> symbols) {
  std::vector<Extents> extents;
  for (const Port& port : signature.inputs) extents.push_back(evaluate(port.type.shape, symbols));
  return extents;
}

}  // namespace cuboid
