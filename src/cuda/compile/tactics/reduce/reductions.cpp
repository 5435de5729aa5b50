#include "cuda/compile/tactics/reduce/reductions.hpp"

#include <algorithm>

#include "cuda/compile/tactics/reduce/lanes.hpp"

namespace cuboid::cuda {
namespace {

// What a kernel has a result for.
enum class Writes : uint8_t { kLines, kElements };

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

  // With open extents, whether lines are cut is known only at bind. If not, the first launch is
  // empty.
  Kernels finish(const Setting& setting, Writes writes, int most_lanes = kMostLanes) {
    constexpr int64_t kThreadsToFillAnyGpu = 1 << 18;
    constexpr int64_t kTermsWorthAPart = 64;  // for each lane
    constexpr int64_t kMostParts = 512;       // every part may read the results of all
    constexpr int64_t kPartialWords = 3;
    const Dim lines = element_count(starts_);
    const Dim length = element_count(along_);
    const int lanes = std::min(lanes_for(setting), most_lanes);
    const Dim parts = max(min(min(ceil_div(length, lanes * kTermsWorthAPart), kMostParts),
                              floor_div(kThreadsToFillAnyGpu / lanes, max(lines, 1))),
                          1);
    source_.size("parts", parts);
    source_.size("part_length", ceil_div(length, parts));
    source_.constant("kPartialBytes", kPartialWords * size_bytes(DType::kI64));
    const auto launch = [&](bool leaves_partials, bool spans_parts, const Dim& items) {
      KernelSource source = source_;
      source.flag("kLeavesPartials", leaves_partials);
      source.flag("kSpansParts", spans_parts);
      return finish_lanes(source, items, lanes);
    };
    if (parts == 1) {
      source_.unused_pointer("partials", DType::kI64);
      return {launch(false, false, lines)};
    }
    const Dim partials = lines * parts * min(parts - 1, 1);
    source_.output("partials", setting.workspace.dense(DType::kI64, {partials * kPartialWords}));
    const bool spans_parts = writes == Writes::kElements;
    return {launch(true, true, partials),
            launch(false, spans_parts, spans_parts ? lines * parts : lines)};
  }

 private:
  // Few long lines are shared by a block each; short or interleaved ones get a thread each.
  int lanes_for(const Setting& setting) const {
    const int64_t lines = setting.typical(element_count(starts_));
    const int64_t length = setting.typical(element_count(along_));
    // For the largest GPUs, so that an engine that a small one built still fills them.
    constexpr int64_t kInterleavedLinesForThreads = 1 << 15;
    constexpr int64_t kLinesForWarps = 1 << 11;
    constexpr int64_t kShortestForWarp = kWarpLanes / 2;
    constexpr int64_t kShortestForBlock = int64_t{2} * kBlockLanes;
    constexpr int64_t kShortestForMostLanes = int64_t{32} * kMostLanes;
    if (length < kShortestForWarp || (!is_contiguous_ && lines >= kInterleavedLinesForThreads))
      return 1;
    if (length < kShortestForBlock || lines >= kLinesForWarps) return kWarpLanes;
    return length < kShortestForMostLanes ? kBlockLanes : kMostLanes;
  }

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

Kernels reduce_kernels(const Setting& setting, const Reduce& op, const View& x, const View& y) {
  KernelSource source("reduce/reduce.cuh");
  DType total = arithmetic_type(x.type);
  if (op.kind == Reduce::Kind::kMean && !is_float(total) && total != DType::kU64)
    total = DType::kI64;
  source.type("Total", total);
  source.constant("kKind", static_cast<int>(op.kind));
  Lines lines(source, x, op.axes);
  lines.result("y", y);
  return lines.finish(setting, Writes::kLines);
}

Kernels arg_reduce_kernels(const Setting& setting, const ArgReduce& op, const View& x,
                           const View& y) {
  KernelSource source("reduce/arg_reduce.cuh");
  source.flag("kLargest", op.largest);
  source.flag("kLastOfTies", op.last_of_ties);
  Lines lines(source, x, {op.axis});
  lines.result("y", y);
  return lines.finish(setting, Writes::kLines);
}

Kernels softmax_kernels(const Setting& setting, const Softmax& op, const View& x, const View& y) {
  KernelSource source("reduce/softmax.cuh");
  source.flag("kLogarithm", op.logarithm);
  source.size("y_step", y.strides_elems[op.axis]);
  Lines lines(source, x, {op.axis});
  lines.result("y", y);
  return lines.finish(setting, Writes::kElements);
}

Kernels norm_lines_kernels(const Setting& setting, const View& x, const Statistics& wanted) {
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
  return lines.finish(setting, Writes::kLines);
}

Kernels cumulate_kernels(const Setting& setting, const Cumulate& op, const View& x, const View& y) {
  KernelSource source("reduce/cumulate.cuh");
  source.type("Total", is_float(x.type) ? DType::kF64 : x.type);
  source.flag("kProduct", op.kind == Cumulate::Kind::kProduct);
  source.flag("kExclusive", op.exclusive);
  source.flag("kReverse", op.reverse);
  source.size("y_step", y.strides_elems[op.axis]);
  Lines lines(source, x, {op.axis});
  lines.result("y", y);
  return lines.finish(setting, Writes::kElements, kWarpLanes);
}

}  // namespace cuboid::cuda
