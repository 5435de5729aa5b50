#pragma once

#include <functional>
#include <string_view>

#include "import/common/builder.hpp"

// Results whose size depends on the data. Such an extent is a Dim like any other, so every op takes
// it at import. bounded() must then make the graph that runs.
namespace cuboid::importer {

bool is_counted(GraphBuilder& builder, const Dim& dim);

// The first `count` items along `axis`. The count is an int64 of rank 0, from 0 to the extent.
Value first_items(Value x, int axis, Value count);

// The row-major positions of the true elements: int64 [count].
Value true_positions(Value mask);

// Fails each run in which an element of `holds` is false. `what` says what the node needs.
void check_at_run(Value holds, std::string_view what);

// For nodes that fit every count by their making, and so need no check in a run.
Value unchecked(GraphBuilder& builder, const std::function<Value()>& add_nodes);

// Every run computes the nodes, but they fail it only if `is_taken`, a bool of rank 0.
void add_branch(Value is_taken, const std::function<void()>& add_nodes);
// One of two results of a rank. An extent in which they differ becomes a count.
Value either(Value is_first, Value first, Value second);

}  // namespace cuboid::importer
