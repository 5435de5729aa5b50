#pragma once

#include <optional>
#include <vector>

#include "cuda/compile/codegen/kernel_source.hpp"
#include "ir/expr.hpp"

namespace cuboid::cuda {

// An expression inside a kernel. Operand 0 is the kernel's own value; operand i is operands[i - 1].
struct Fused {
  Expr expr;  // empty: the value as it is
  std::vector<View> operands;
};

// Where a kernel's values go, and what happens to them on the way.
struct Output {
  View target;
  Fused fused;
  // If any: these take the target's channels in turn, in whole vectors, and it is only a shape.
  std::vector<View> pieces;
  std::optional<View> tail;  // takes the target's last rows once more
  bool is_stored = true;     // if not, the kernel alone needs the values
};

// Whether an operand, broadcast to `shape`, is the same along axes [first_axis, last axis).
bool is_fixed_from(const View& operand, int first_axis);

// Defines what output.cuh lists, for vectors of `width` channels.
void define_output(KernelSource& source, const Output& output, int64_t width);

// The same for a kernel's second result, with "normed" in place of "output".
void define_normed_output(KernelSource& source, const Output& output, int64_t width);

// Defines name_value() for an attention's scores of `shape`, and the loads of its operands by what
// they vary with in a matrix: name_of_queries<N>(), name_of_keys<N>() and name_of_pairs<N>().
void define_values(KernelSource& source, const std::string& name, const Fused& fused,
                   const Shape& shape, int64_t width, bool may_approximate);

// Defines kHasPrologue, input_fixed<N>() and input_value() for prologue.cuh. The operands are fixed
// within a sample of `x`.
void define_prologue(KernelSource& source, const Fused& prologue, const View& x);

// Defines kWidth, rows() and vectors() for row_items.cuh, and the output.
Kernel finish_row_items(KernelSource& source, const Output& output, int64_t width);

}  // namespace cuboid::cuda
