#include "cuda/compile/tactics/reduce/reductions.hpp"

#include <algorithm>

#include "cuda/compile/tactics/move/movement.hpp"

namespace cuboid::cuda {
namespace {

// A tensor as lines that run over `axes`; defines what lines.cuh needs.
class Lines {
 public:
  Lines(KernelSource& source, const View& x, const std::vector<int>& axes)
      : source_(source), starts_(x.shape), along_(x.shape.size(), 1) {
    for (const int axis : axes) {
      std::swap(starts_[axis], along_[axis]);
      is_contiguous_ |= x.strides_elems[axis] == 1 && x.shape[axis] != 1;
    }
    source.type("X", x.type);
    source.size("lines", element_count(starts_));
    source.size("length", element_count(along_));
    source.offsets("x_offset", starts_, x.strides_elems);
    source.offsets("x_along", along_, x.strides_elems);
    source.input("x", x);
  }

  const Shape& starts() const { return starts_; }

  void result(const std::string& name, const View& y) {
    source_.offsets(name + "_offset", starts_, y.strides_elems);
    source_.output(name, y);
  }

  // Few long lines are shared by a block each; short or interleaved ones get a thread each.
  Kernel finish(const Setting& setting) {
    const int64_t lines = setting.typical(element_count(starts_));
    const int64_t length = setting.typical(element_count(along_));
    const int64_t busy = setting.device.multiprocessors * 256;
    if (length < 16 || (!is_contiguous_ && lines >= busy)) return finish(1);
    if (length < 512 || lines * 32 >= 2 * busy) return finish(32);
    return finish(length >= 32768 ? 1024 : 256);
  }

  Kernel finish(int lanes) {
    constexpr int64_t kBytesPerWarp = 16;
    const int threads = std::max(lanes, 256);
    source_.constant("kLanes", lanes);
    return source_.finish(ceil_div(element_count(starts_), threads / lanes), threads,
                          threads / 32 * kBytesPerWarp);
  }

 private:
  KernelSource& source_;
  Shape starts_;
  Shape along_;
  bool is_contiguous_ = false;
};

// Makes `axis` two: groups, and the members of each.
View split_into_groups(const View& view, int axis, int64_t group_size) {
  View result = with_unit_axis(view, axis + 1);
  result.shape[axis] = floor_div(view.shape[axis], group_size);
  result.shape[axis + 1] = group_size;
  result.strides_elems[axis] = view.strides_elems[axis] * group_size;
  result.strides_elems[axis + 1] = view.strides_elems[axis];
  return result;
}

}  // namespace

Kernel reduce_kernel(const Setting& setting, const Reduce& op, const View& x, const View& y) {
  KernelSource source("reduce/reduce.cuh");
  DType total = arithmetic_type(x.type);
  if (op.kind == Reduce::Kind::kMean && !is_float(total) && total != DType::kU64)
    total = DType::kI64;
  source.type("Total", total);
  source.constant("kKind", static_cast<int>(op.kind));
  Lines lines(source, x, op.axes);
  lines.result("y", y);
  return lines.finish(setting);
}

Kernel arg_reduce_kernel(const Setting& setting, const ArgReduce& op, const View& x,
                         const View& y) {
  KernelSource source("reduce/arg_reduce.cuh");
  source.flag("kLargest", op.largest);
  source.flag("kLastOfTies", op.last_of_ties);
  Lines lines(source, x, {op.axis});
  lines.result("y", y);
  return lines.finish(setting);
}

Kernel softmax_kernel(const Setting& setting, const Softmax& op, const View& x, const View& y) {
  KernelSource source("reduce/softmax.cuh");
  source.flag("kLogarithm", op.logarithm);
  source.size("y_step", y.strides_elems[op.axis]);
  Lines lines(source, x, {op.axis});
  lines.result("y", y);
  return lines.finish(setting);
}

Kernel norm_lines_kernel(const Setting& setting, const View& x, const Statistics& wanted) {
  const Norm& norm = *wanted.norm;
  // Without a channel axis, a new last axis of extent 1 serves as one.
  const int axis = norm.channel_axis.value_or(x.rank());
  const auto grouped = [&](const View& view) {
    return split_into_groups(norm.channel_axis ? view : with_unit_axis(view, axis), axis,
                             norm.group_size);
  };
  std::vector<int> axes = {axis + 1};
  for (const int reduced : norm.axes) axes.push_back(reduced > axis ? reduced + 1 : reduced);

  KernelSource source("reduce/norm_lines.cuh");
  Lines lines(source, grouped(x), axes);
  define_norm(source, wanted, arithmetic_type(x.type));
  std::vector<Dim> channel_strides(lines.starts().size(), 0);
  channel_strides[axis] = norm.group_size;
  source.offsets("first_channel", lines.starts(), channel_strides);
  for (const auto& [name, view] :
       {std::pair("scale", wanted.y), std::pair("shift", wanted.shift)}) {
    const View result = grouped(view);
    lines.result(name, result);
    source.size(std::string(name) + "_step", result.strides_elems[axis + 1]);
  }
  return lines.finish(setting);
}

Kernel cumulate_kernel(const Cumulate& op, const View& x, const View& y) {
  KernelSource source("reduce/cumulate.cuh");
  source.type("Total", is_float(x.type) ? DType::kF64 : x.type);
  source.flag("kProduct", op.kind == Cumulate::Kind::kProduct);
  source.flag("kExclusive", op.exclusive);
  source.flag("kReverse", op.reverse);
  source.size("y_step", y.strides_elems[op.axis]);
  Lines lines(source, x, {op.axis});
  lines.result("y", y);
  return lines.finish(1);
}

Kernel top_k_kernel(const TopK& op, const View& x, const View& values, const View& indices) {
  Shape starts = x.shape;
  starts[op.axis] = 1;
  KernelSource source("reduce/top_k.cuh");
  source.type("X", x.type);
  source.flag("kLargest", op.largest);
  source.size("k", op.k);
  source.size("lines", element_count(starts));
  source.size("length", x.shape[op.axis]);
  define_lines(source, "x", x, op.axis);
  define_lines(source, "y", values, op.axis);
  define_lines(source, "indices", indices, op.axis);
  source.input("x", x);
  source.output("y", values);
  source.output("indices", indices);
  return source.finish_items(element_count(x.shape));
}

}  // namespace cuboid::cuda
