#include "import/common/ports.hpp"

#include <algorithm>
#include <cctype>

namespace cuboid::importer {
namespace {

const Extents* find_shape(const std::map<std::string, Extents>& shapes, const std::string& name) {
  auto found = shapes.find(name);
  if (found == shapes.end()) found = shapes.find(name + ":0");
  return found == shapes.end() ? nullptr : &found->second;
}

std::string shape_text(const std::vector<DeclaredExtent>& shape) {
  std::vector<std::string> parts;
  for (const DeclaredExtent& extent : shape) {
    if (extent.size) {
      parts.push_back(std::to_string(*extent.size));
    } else {
      parts.push_back(extent.name.empty() ? "?" : extent.name);
    }
  }
  return "[" + join(parts, ",") + "]";
}

void check_data_fits(const DeclaredInput& input, const Extents& data) {
  if (!input.shape) return;
  const auto fits = [](const DeclaredExtent& declared, int64_t size) {
    return !declared.size || *declared.size == size ||
           *declared.size == 0;  // some write 0 for open
  };
  if (!std::equal(input.shape->begin(), input.shape->end(), data.begin(), data.end(), fits)) {
    fail(
        "input \"{}\" has shape {}, but the model takes {}; check the order of its axes, or "
        "override the model's shape with --shape",
        input.name, to_text(data), shape_text(*input.shape));
  }
}

bool is_identifier(std::string_view name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && name != "None" &&
         std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::all_of(name.begin(), name.end(), is_word);
}

// The symbol and its value, when `gap` == 0 has the form a * symbol + b == 0.
std::optional<std::pair<int, int64_t>> solve(const Dim& gap, int symbol_count) {
  std::vector<int64_t> symbols(symbol_count, 1);
  try {
    const Dim at_one = gap.evaluate(symbols);
    for (int symbol = 0; symbol < symbol_count; ++symbol) {
      symbols[symbol] = 2;
      const Dim slope = Dim(gap.evaluate(symbols)) - at_one;
      symbols[symbol] = 1;
      if (slope == Dim(0) || gap != at_one + (slope * (Dim::symbol(symbol) - 1))) continue;
      const Dim steps = floor_div(-at_one, slope);
      if (steps.value() >= 0 && steps * slope == -at_one)
        return std::pair(symbol, steps.value() + 1);
    }
  } catch (const Error&) {
    return std::nullopt;  // it divides by a symbol, so it is not linear
  }
  return std::nullopt;
}

}  // namespace

std::string_view plain_name(std::string_view name) {
  return name.size() > 2 && name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

std::vector<std::string> port_names(const std::vector<std::string_view>& names) {
  const std::set<std::string_view> taken(names.begin(), names.end());
  std::vector<std::string> result;
  for (const std::string_view name : names) {
    const std::string_view plain = plain_name(name);
    const bool is_taken = plain != name && taken.contains(plain);
    result.emplace_back(is_taken ? name : plain);
  }
  return result;
}

void InputShapes::check_names(const std::vector<std::string>& inputs) const {
  for (const auto& entry : options_.shapes) {
    const auto matches = [&](const std::string& input) {
      return input == entry.first || input == plain_name(entry.first);
    };
    if (std::none_of(inputs.begin(), inputs.end(), matches)) {
      fail("a shape is given for \"{}\", which is not an input; the model's inputs are: {}",
           entry.first, join(inputs, ", "));
    }
  }
}

Value InputShapes::add_input(GraphBuilder& builder, const DeclaredInput& input) {
  const Extents* given = find_shape(options_.shapes, input.name);
  if (given != nullptr) note_overrides(input, *given);
  if (const Extents* data = find_shape(options_.data_shapes, input.name)) {
    if (given == nullptr) {
      check_data_fits(input, *data);
      given = data;
    } else if (*given != *data) {
      fail("input \"{}\" has shape {}, but --shape says {}; make the two agree", input.name,
           to_text(*data), to_text(*given));
    }
  }
  if (given == nullptr && !input.shape) refuse("the file does not give its rank", kPinShapes);
  const size_t rank = given != nullptr ? given->size() : input.shape->size();
  if (rank > kMaxRank) refuse(text("it has rank {}, and the limit is {}", rank, kMaxRank));

  Shape shape;
  for (int axis = 0; axis < static_cast<int>(rank); ++axis) {
    if (given != nullptr) {
      shape.emplace_back((*given)[axis]);
    } else if (const DeclaredExtent& extent = (*input.shape)[axis]; extent.size) {
      shape.emplace_back(*extent.size);
    } else {
      shape.push_back(open_extent(builder, {input.name, axis}, extent.name));
    }
  }
  return {builder, builder.graph().add_input(input.name, {input.type, shape})};
}

void InputShapes::note_overrides(const DeclaredInput& input, const Extents& given) {
  if (!input.shape || input.shape->size() != given.size()) return;
  Extents own = given;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (const auto size = (*input.shape)[axis].size; size > 0) own[axis] = *size;
  }
  if (own == given) return;
  if (!as_exported_) {
    as_exported_ = options_;
    as_exported_->reporter = {};
    as_exported_->on_onnx_node = nullptr;
  }
  as_exported_->shapes[input.name] = own;
  for (const std::string& name : {input.name, input.name + ":0"})
    as_exported_->data_shapes.erase(name);
}

Dim InputShapes::open_extent(GraphBuilder& builder, Place place, const std::string& declared_name) {
  const Place own = place;
  while (same_as_.contains(place)) place = same_as_.at(place);
  if (place != own) same_as_[own] = place;  // so that a chain is walked once
  if (const auto fixed = fixed_.find(place); fixed != fixed_.end()) return fixed->second;
  if (const auto known = symbols_.find(place); known != symbols_.end()) {
    return Dim::symbol(known->second);
  }
  const bool is_usable = is_identifier(declared_name) && !symbol_names_.contains(declared_name);
  const std::string name = is_usable ? declared_name : text("{}_{}", place.first, place.second);
  symbol_names_.insert(name);
  return Dim::symbol(symbols_[place] = builder.graph().add_symbol(name));
}

bool InputShapes::learn_from(const Graph& graph) {
  std::vector<Place> places(symbols_.size());
  for (const auto& [place, symbol] : std::exchange(symbols_, {})) places.at(symbol) = place;
  symbol_names_.clear();
  const auto is_free = [&](int symbol) {
    return !fixed_.contains(places[symbol]) && !same_as_.contains(places[symbol]);
  };
  bool learned = false;
  for (const Requirement& requirement : graph.signature().requirements) {
    if (requirement.relation != Requirement::Relation::kEqual) continue;
    const auto left = requirement.left.as_symbol();
    const auto right = requirement.right.as_symbol();
    if (left && right) {
      const auto [earlier, later] = std::minmax(*left, *right);
      if (earlier == later || !is_free(later)) continue;
      same_as_[places[later]] = places[earlier];
      learned = true;
    } else if (const auto solution =
                   solve(requirement.left - requirement.right, static_cast<int>(places.size()));
               solution && is_free(solution->first)) {
      fixed_[places[solution->first]] = solution->second;
      learned = true;
    }
  }
  return learned;
}

}  // namespace cuboid::importer
