#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "import/keras/call.hpp"

namespace cuboid::importer::keras {

// One step of a recurrent layer, on channels-last tensors. Its first state is its output.
struct Cell {
  int64_t units = 0;
  size_t state_count = 1;
  // The part of a step that needs no state. Its input's first axis may be the items of all steps.
  std::function<Value(Value)> project;
  std::function<std::vector<Value>(Value projected, std::span<const Value> states)> step;
};

// The cell that `call` configures, which must outlive it. `part` is that of its weights' slots.
Cell read_cell(Call& call, const std::string& part);

}  // namespace cuboid::importer::keras
