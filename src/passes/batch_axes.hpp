#pragma once

#include <optional>

#include "ir/dim.hpp"

// Models regroup the batch axes of a stack of matrices freely: [batch * windows, heads] here, and
// [batch, windows, heads] there.
namespace cuboid::passes {

Shape batch_of(const Shape& matrices);
Shape with_matrices(Shape batch, const Dim& rows, const Dim& columns);
bool have_same_matrices(const Shape& a, const Shape& b);

// The fewest axes, none of extent 1, of which each axis of both batches is a run.
std::optional<Shape> common_split(const Shape& a, const Shape& b);
// `own`, which broadcasts to `batch`, in the axes of a split of that batch.
std::optional<Shape> in_split(const Shape& own, const Shape& batch, const Shape& split);

}  // namespace cuboid::passes
