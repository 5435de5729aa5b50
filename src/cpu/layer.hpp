#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "cpu/kernel.hpp"
#include "cpu/program.hpp"

namespace cuboid::cpu {

// One node at one shape.
struct Layer {
  const Node* node = nullptr;
  std::vector<ValueId> reads;
  std::vector<ValueId> writes;
  Origin origin;  // with that of any neighbours that it computes too
  std::string tactic;
  std::unique_ptr<Kernel> kernel;            // null for a view, and for an empty result
  std::unique_ptr<Kernel> epilogue;          // set when the kernel leaves it undone
  std::optional<int64_t> view_offset_bytes;  // set when the result is a part of the input

  int64_t scratch_bytes() const;
};

// A graph at one shape.
struct Schedule {
  std::vector<Operand> values;
  std::vector<std::optional<Tensor>> known;  // constants, and small values that the shape decides
  std::vector<Layer> layers;
  double multiplications = 0;  // of its dense convolutions
};

// `on_packed` hears of each constant that its only reader has packed.
Schedule make_schedule(const Model& model, std::span<const int64_t> symbols,
                       const std::function<void(ValueId)>& on_packed = {});

// Adds the user's name of the node to the message.
[[noreturn]] void fail_in(const Node& node, const Error& error);

LayerReport describe(const Graph& graph, const Layer& layer);
// Fills in the flops and the bytes.
void count_work(const Schedule& schedule, const Layer& layer, LayerReport& report);

}  // namespace cuboid::cpu
