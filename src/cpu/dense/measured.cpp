// Takes the next norm's statistics from each chunk of a kernel's result, while that is in the
// cache.
#include "cpu/dense/measured.hpp"

#include "cpu/dense/dense_kernel.hpp"
#include "cpu/parallel.hpp"

namespace cuboid::cpu {
namespace {

class MeasuredKernel final : public DenseKernel {
 public:
  MeasuredKernel(const Problem& problem, const DenseShape& shape,
                 std::unique_ptr<ChunkedKernel> inner)
      : DenseKernel(problem, shape),
        inner_(std::move(inner)),
        unit_voxels_(inner_->unit_elements() / shape.filters),
        item_units_(shape.item_voxels() / unit_voxels_) {
    traits_ = inner_->traits();
    plan_parts(item_units_);
  }

  void run(const Arguments& arguments) override {
    clear_statistics(arguments);
    const int64_t step = units_per_chunk(inner_->unit_elements());
    parallel_for(
        threads_, shape_.batch * parts_per_item_, 1, [&](int64_t part, int64_t, int thread) {
          const int64_t end = item_units_ * (part + 1) / parts_per_item_;
          for (int64_t unit = item_units_ * part / parts_per_item_; unit < end; unit += step) {
            const int64_t count = std::min(step, end - unit);
            inner_->run_units(arguments, unit, unit + count, thread);
            measure(arguments, unit * unit_voxels_, count * unit_voxels_, panels_, part);
          }
        });
    write_statistics(arguments);
  }

 private:
  std::unique_ptr<ChunkedKernel> inner_;
  int64_t unit_voxels_;
  int64_t item_units_;
};

}  // namespace

std::unique_ptr<Kernel> with_statistics(const Problem& problem,
                                        std::unique_ptr<ChunkedKernel> kernel) {
  const Operand& output = problem.outputs[0];
  DenseShape shape{.batch = output.extents.front(), .filters = output.extents.back()};
  shape.axes[2].output = output.count() / (shape.batch * shape.filters);
  return std::make_unique<MeasuredKernel>(problem, shape, std::move(kernel));
}

}  // namespace cuboid::cpu
