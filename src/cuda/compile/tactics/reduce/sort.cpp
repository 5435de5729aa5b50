#include "cuda/compile/tactics/reduce/sort.hpp"

#include "cuda/compile/tactics/move/movement.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kFirstRun = 256;  // elements, each of which is compared with all the others
constexpr int64_t kMergedRuns = 4;

// Lines along `axis`, in runs that stand for `run` elements and hold `kept` of them.
struct Runs {
  int64_t run = 0;
  Dim kept;
  View values;
  std::optional<View> positions;  // none before the first pass
  int axis = 0;
};

Kernel pass_kernel(const TopK& op, const Dim& lines, const Dim& length, const Runs& from,
                   const Runs& to) {
  const Dim slots = from.values.shape[from.axis];
  KernelSource source("reduce/sort.cuh");
  source.type("X", from.values.type);
  source.flag("kLargest", op.largest);
  source.constant("kMerged", to.run / from.run);
  source.size("lines", lines);
  source.size("length", length);
  source.needs_int32(length);
  source.size("run", min(length, from.run));
  source.size("runs", ceil_div(length, from.run));
  source.size("slots", slots);
  source.size("kept_before", from.kept);
  source.size("kept", to.kept);
  define_lines(source, "x", from.values, from.axis);
  define_lines(source, "y", to.values, to.axis);
  define_lines(source, "positions", *to.positions, to.axis);
  source.input("x", from.values);
  if (from.positions) {
    source.input("x_positions", *from.positions);
  } else {
    source.unused_pointer("x_positions", DType::kI32);
  }
  source.output("y", to.values);
  source.output("positions", *to.positions);
  return source.finish_items(lines * slots);
}

}  // namespace

// An open length gets the passes of the longest line. Those that it does not need only copy.
Kernels top_k_kernels(const Setting& setting, const TopK& op, const View& x, const View& values,
                      const View& indices) {
  const Dim lines = line_count(x, op.axis);
  const Dim length = x.shape[op.axis];
  Kernels kernels;
  Runs from{.run = kFirstRun, .kept = min(length, kFirstRun), .values = x, .axis = op.axis};
  for (int64_t run = kFirstRun;; run *= kMergedRuns) {
    if (run >= longest_line(length)) {
      kernels.push_back(
          pass_kernel(op, lines, length, from, {run, op.k, values, indices, op.axis}));
      return kernels;
    }
    const Dim kept = min(op.k, run);
    const Shape shape = {lines, min(ceil_div(length, run) * kept, length)};
    Runs to{run, kept, setting.workspace.dense(x.type, shape),
            setting.workspace.dense(DType::kI32, shape), 1};
    kernels.push_back(pass_kernel(op, lines, length, from, to));
    from = std::move(to);
  }
}

}  // namespace cuboid::cuda
