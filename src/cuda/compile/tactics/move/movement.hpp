#pragma once

#include "cuda/compile/tactics/tactic.hpp"

// Elementwise work and data movement, between views of any layout.
namespace cuboid::cuda {

// Operand i of `expr` is operands[i].
Kernel map_kernel(const Expr& expr, const std::vector<View>& operands, const View& target);
Kernel copy_kernel(const View& source, const View& target);

// `view` itself when its rows are evenly spaced whole vectors of `width` elements of `type`, and
// else a copy that is.
View as_rows(const Setting& setting, const View& view, DType type, int64_t width, Kernels& kernels);

Kernel iota_kernel(const View& target);
Kernel dim_values_kernel(const DimValues& op, const View& target);
Kernel pad_kernel(const Pad& op, const View& x, const View& fill, const View& target);
Kernel gather_kernel(const Gather& op, const View& x, const View& indices, const Output& output);

Dim line_count(const View& view, int axis);
// The most that `length` can be, in a kernel that holds it in 32 bits.
int64_t longest_line(const Dim& length);
// Defines name_offset(line) and name_step() for the lines of `view` along `axis`.
void define_lines(KernelSource& source, const std::string& name, const View& view, int axis);

}  // namespace cuboid::cuda
