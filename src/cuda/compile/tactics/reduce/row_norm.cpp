#include "cuda/compile/tactics/reduce/row_norm.hpp"

#include <bit>

#include "base/checked.hpp"

namespace cuboid::cuda {

void define_row_norm(KernelSource& source, const RowNorm& op) {
  source.flag("kCentred", op.centred);
  source.real("kEpsilon", op.epsilon);
  source.real("kLeastDivisor", op.least_divisor);
}

Kernel row_norm_kernel(const RowNorm& op, const View& x, const Output& output,
                       const std::optional<GatheredRows>& gathered) {
  // Widths such as 96 and 768 are three times a power of two, and so leave no thread idle.
  constexpr int64_t kVectorsPerThread = 3;
  constexpr int64_t kWarp = 32;
  constexpr int kThreads = 128;
  const int64_t channels = x.channels().value();
  const int64_t width = widest_vector(x);
  const auto wanted = static_cast<uint64_t>(ceil_div(channels, width * kVectorsPerThread));
  const int64_t lanes = std::min(static_cast<int64_t>(std::bit_ceil(wanted)), kWarp);

  KernelSource source("reduce/row_norm.cuh");
  define_row_norm(source, op);
  source.constant("kChannels", channels);
  source.constant("kLanes", lanes);
  source.constant("kWidth", width);
  source.flag("kGathers", gathered.has_value());
  source.size("rows", output.target.rows());
  source.size("x_rows", x.rows());
  source.size("x_step", x.channel_stride());
  source.offsets("x_offset", Shape(x.shape.begin(), x.shape.end() - 1), x.strides_elems);
  source.input("x", x);
  if (gathered) {
    source.input("indices", gathered->indices);
  } else {
    source.unused_pointer("indices", DType::kI32);
  }
  define_output(source, gathered ? gathered->output : Output{.target = x, .is_stored = false},
                width);
  define_normed_output(source, output, width);
  return source.finish_items(output.target.rows() * lanes, kThreads);
}

}  // namespace cuboid::cuda
