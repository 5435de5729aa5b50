#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/parallel.hpp"

namespace cuboid::cpu {
namespace {

class MapKernel final : public Kernel {
 public:
  MapKernel(const Problem& problem, MapProgram program)
      : program_(std::move(program)),
        count_(problem.outputs[0].count()),
        threads_(problem.threads) {
    for (int i = 0; i < std::ssize(problem.inputs); ++i) {
      const Operand& input = problem.inputs[i];
      if (input.type == program_.type && input.count() == count_) traits_.overwritable.push_back(i);
    }
  }

  void run(const Arguments& arguments) override {
    parallel_for(threads_, count_, kChunkElements, [&](int64_t begin, int64_t end, int) {
      program_.run(arguments.reads[0], arguments.reads.subspan(1), arguments.outputs[0], begin,
                   end);
    });
  }

 private:
  MapProgram program_;
  int64_t count_;
  int threads_;
};

}  // namespace

Offer make_map(const Problem& problem) {
  auto compiled = compile_map(problem.as<Map>().expr, problem.inputs, problem.outputs[0].extents);
  if (const auto* declined = std::get_if<Declined>(&compiled)) return *declined;
  return std::make_unique<MapKernel>(problem, std::get<MapProgram>(std::move(compiled)));
}

}  // namespace cuboid::cpu
