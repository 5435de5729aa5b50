#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/compile/codegen/view.hpp"

namespace cuboid::cuda {

// One launch with the source of its kernel. Addresses count within a Workspace.
struct Kernel {
  std::string source;
  Launch launch;
  std::vector<View> reads;
  std::vector<View> writes;
};

std::string_view device_type(DType type);  // as types.cuh names it
std::string real_literal(double value, DType type);

// Writes the structure `Layer`, which is both the named configuration of a kernel template and its
// argument. A dim becomes a function: of a literal when static, and else of a launch argument.
class KernelSource {
 public:
  explicit KernelSource(std::string header) : header_(std::move(header)) {}

  // static constexpr members, and typedefs.
  void constant(std::string_view name, int64_t value);
  void flag(std::string_view name, bool value);
  void real(std::string_view name, double value);
  void type(std::string_view name, DType value);
  void table(std::string_view name, const std::vector<int64_t>& values);  // name(i)

  // Functions. An extent is an int; a size is an Index, which has 64 bits if any size needs them.
  void extent(std::string_view name, const Dim& value);
  void extents(std::string_view name, const std::vector<Dim>& values);
  void size(std::string_view name, const Dim& value);
  void sizes(std::string_view name, const std::vector<Dim>& values);
  // name(i): the offset of element i, in row-major order, of `shape` under `strides`.
  void offsets(std::string_view name, const Shape& shape, const std::vector<Dim>& strides);

  // name() points at the view.
  void input(std::string_view name, const View& view);
  void output(std::string_view name, const View& view);
  // For a pointer that only a disabled branch of the template uses.
  void unused_pointer(std::string_view name, DType type);
  void status_pointer();
  void tensor_map(std::string_view name, TensorMap map, const View& view);

  void member(std::string_view code);
  void macro(std::string_view definition);
  std::string size_text(const Dim& value);
  void needs_int32(const Dim& value);
  void needs_index(const Dim& value);

  // Also defines kThreads, and kSharedBytes if there are any.
  Kernel finish(const Dim& blocks, int threads, int64_t shared_bytes = 0);
  // One thread an item.
  Kernel finish_items(const Dim& items, int threads = 256);

 private:
  void pointer(std::string_view name, const View& view, bool is_written);
  std::string scalar_text(const Dim& value);

  std::string header_;
  std::string macros_;
  std::string members_;
  bool needs_64_bits_ = false;
  Kernel kernel_;
};

}  // namespace cuboid::cuda
