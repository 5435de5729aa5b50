#include "cuda/compile/tactics/move/scatter.hpp"

#include "cuda/compile/tactics/move/movement.hpp"
#include "cuda/compile/tactics/reduce/sort.hpp"

namespace cuboid::cuda {
namespace {

// What every launch with a thread for each update needs.
Kernel finish_updates(KernelSource& source, int axis, const View& updates, const View& target) {
  const Dim lines = line_count(target, axis);
  source.size("lines", lines);
  source.size("length", updates.shape[axis]);
  source.needs_int32(updates.shape[axis]);
  define_lines(source, "updates", updates, axis);
  define_lines(source, "y", target, axis);
  source.input("updates", updates);
  source.output("y", target);
  return source.finish_items(lines * updates.shape[axis]);
}

void add_replacing(const Setting& setting, int axis, const View& indices, const View& updates,
                   const View& target, Kernels& kernels) {
  const View claims = setting.workspace.dense(DType::kI32, {element_count(target.shape)});
  Expr unclaimed;
  unclaimed.integer(-1, DType::kI32);
  kernels.push_back(map_kernel(unclaimed, {}, claims));
  for (const bool writes : {false, true}) {
    KernelSource source("move/scatter.cuh");
    source.flag("kWrites", writes);
    source.size("extent", target.shape[axis]);
    define_lines(source, "indices", broadcast(indices, updates.shape), axis);
    source.input("indices", indices);
    source.output("claims", claims);
    source.status_pointer();
    kernels.push_back(finish_updates(source, axis, updates, target));
  }
}

Kernel targets_kernel(const View& indices, const Dim& extent, const View& targets) {
  KernelSource source("move/scatter_targets.cuh");
  source.size("count", element_count(indices.shape));
  source.size("extent", extent);
  source.offsets("indices_offset", indices.shape, indices.strides_elems);
  source.input("indices", indices);
  source.output("targets", targets);
  source.status_pointer();
  return source.finish_items(element_count(indices.shape));
}

void add_combining(const Setting& setting, const Scatter& op, const View& indices,
                   const View& updates, const View& target, Kernels& kernels) {
  constexpr int64_t kFanIn = 256;  // terms that one thread folds
  const Dim length = updates.shape[op.axis];
  // Lines that share their indices share the sort.
  Shape shape = indices.shape;
  shape[op.axis] = length;
  const View unsorted = setting.workspace.dense(DType::kI64, shape);
  const View targets = setting.workspace.dense(DType::kI64, shape);
  const View positions = setting.workspace.dense(DType::kI32, shape);
  kernels.push_back(targets_kernel(broadcast(indices, shape), target.shape[op.axis], unsorted));
  for (Kernel& kernel :
       top_k_kernels(setting, {op.axis, length, false}, unsorted, targets, positions))
    kernels.push_back(std::move(kernel));

  const View partials = setting.workspace.dense(
      arithmetic_type(target.type), {ceil_div(length, kFanIn), line_count(target, op.axis)});
  for (int64_t step = 1; step == 1 || step < longest_line(length); step *= kFanIn) {
    KernelSource source("move/scatter_combine.cuh");
    source.type("Value", partials.type);
    source.constant("kCombination", static_cast<int>(op.combine));
    source.constant("kFanIn", kFanIn);
    source.constant("kStep", step);
    define_lines(source, "sorted", broadcast(targets, updates.shape), op.axis);
    source.input("targets", targets);
    source.input("positions", positions);
    source.output("partials", partials);
    kernels.push_back(finish_updates(source, op.axis, updates, target));
  }
}

}  // namespace

Kernels scatter_kernels(const Setting& setting, const Scatter& op, const View& x,
                        const View& indices, const View& updates, const View& target) {
  Kernels kernels = {copy_kernel(x, target)};
  if (op.combine == Scatter::Combine::kReplace) {
    add_replacing(setting, op.axis, indices, updates, target, kernels);
  } else {
    add_combining(setting, op, indices, updates, target, kernels);
  }
  return kernels;
}

}  // namespace cuboid::cuda
