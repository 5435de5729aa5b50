#include "cpu/kernels/chunked.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "cpu/parallel.hpp"

namespace cuboid::cpu {

ChunkedKernel::ChunkedKernel(const Problem& problem, Units units)
    : threads_(problem.threads),
      input_count_(problem.inputs.size()),
      unit_elements_(units.elements),
      unit_count_(problem.outputs[0].count() / units.elements),
      thread_scratch_bytes_(round_up(units.thread_scratch_bytes, kCacheLineBytes)) {
  // A small but costly layer is cut finer, to give every thread some.
  const int64_t fair_share = ceil_div(unit_count_, int64_t{4} * threads_);
  const int64_t most = units_per_chunk(units.elements);
  chunk_units_ = std::clamp(fair_share, std::max<int64_t>(most / units.cost, 1), most);

  traits_.scratch_bytes = checked_multiply(thread_scratch_bytes_, threads_);
  if (problem.epilogue.empty()) return;
  auto compiled =
      compile_map(problem.epilogue, problem.epilogue_inputs(), problem.outputs[0].extents);
  if (auto* program = std::get_if<MapProgram>(&compiled)) {
    epilogue_ = std::move(*program);
    traits_.applies_epilogue = true;
  }
}

void ChunkedKernel::run(const Arguments& arguments) {
  parallel_for(threads_, unit_count_, chunk_units_, [&](int64_t begin, int64_t end, int thread) {
    run_units(arguments, begin, end, thread);
  });
}

void ChunkedKernel::run_units(const Arguments& arguments, int64_t begin, int64_t end,
                              int thread) const {
  compute(arguments, begin, end, arguments.scratch + (thread * thread_scratch_bytes_));
  if (!epilogue_) return;
  epilogue_->run(arguments.outputs[0], arguments.reads.subspan(input_count_), arguments.outputs[0],
                 begin * unit_elements_, end * unit_elements_);
}

}  // namespace cuboid::cpu
