#include "cuda/build/build_plan.hpp"

#include "base/error.hpp"

namespace cuboid::cuda {

StoredPlan build_plan(const Graph& /*graph*/, const PlanOptions& /*options*/) {
  fail(ErrorKind::kUnsupported, "this build has no CUDA kernels; use --device cpu");
}

}  // namespace cuboid::cuda
