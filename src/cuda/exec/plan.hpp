#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "ir/signature.hpp"
#include "runtime/backend.hpp"

// A plan is data: the runtime knows no kernel family, so an old plan runs in any later release.
namespace cuboid::cuda {

// Kernels may assume this of the start of every buffer, and of the caller's tensors.
constexpr int64_t kPointerAlignment = 16;

struct Address {
  // kStatus is one int32, which a kernel sets to report an index out of range.
  enum class Space : uint8_t { kBuffer, kWeights, kInput, kOutput, kStatus };
  Space space = Space::kBuffer;
  int index = 0;
  Dim offset_bytes;
};

// A descriptor for the tensor memory accelerator; innermost axis first.
struct TensorMap {
  // The copy of a float rounds it to TF32, which tensor cores would only truncate it to.
  enum class Element : uint8_t { k16Bits, kTf32 };
  Address base;
  std::vector<Dim> extents;
  std::vector<Dim> strides_bytes;  // of every axis but the first
  std::vector<int> box;            // with corners: channels and pixels
  std::vector<int> steps;
  std::vector<Dim> lower_corner;  // empty for a tiled map, else one per spatial axis (im2col)
  std::vector<Dim> upper_corner;
  int swizzle_bytes = 0;
  Element element = Element::k16Bits;
};

// The kernel is the function `run` of its module. It takes one structure: the 128-byte maps, then
// the pointers, then the int64 scalars.
struct Launch {
  int module = 0;
  int layer = 0;
  Dim blocks;  // nothing is launched when this is 0
  int threads = 0;
  int shared_bytes = 0;
  std::vector<TensorMap> maps;
  std::vector<Address> pointers;
  std::vector<Dim> scalars;
  std::vector<Dim> int32_values;  // what the kernel holds in 32 bits; checked at bind
  std::vector<int> after;         // earlier launches whose results it needs
  bool waits_itself = false;      // it may start before those end (programmatic dependent launch)
};

// Launches that run again for each step, as one chain: each follows the one before, only the first
// follows any outside, and those outside follow only the last. Their dims may use the step, which
// counts from 1, and is the symbol after the signature's and those of the repeats around it.
struct Repeat {
  int first = 0;
  int end = 0;
  Dim steps;  // at least 1
};
constexpr int kStepSymbols = 4;
// After the steps comes one more symbol: the multiprocessors of the GPU that runs the plan.
constexpr int kPlanSymbols = kStepSymbols + 1;

struct PlanLayer {
  std::string nodes;
  std::string op;
  std::string tactic;
  Dim flops;
  Dim bytes;
};

struct Plan {
  int capability = 0;    // 90 for sm_90
  int cuda_version = 0;  // of the compiler: 13000 for 13.0
  std::vector<Dim> buffers_bytes;
  std::vector<Bytes> weights;
  std::vector<Bytes> modules;  // cubins, or PTX with its final zero
  std::vector<Launch> launches;
  std::vector<PlanLayer> layers;
  std::vector<Repeat> repeats;  // by first launch, and outer before inner
};

// Calls `visit` on every address of a launch, constant or not.
template <typename LaunchType, typename Visit>
void for_each_address(LaunchType& launch, Visit visit) {
  for (auto& map : launch.maps) visit(map.base);
  for (auto& pointer : launch.pointers) visit(pointer);
}

StoredPlan encode_plan(const Plan& plan);
// Fails on a damaged plan.
Plan decode_plan(const StoredPlan& stored, const Signature& signature);
// Only Plan::capability and Plan::cuda_version.
Plan decode_plan_target(const StoredPlan& stored);

}  // namespace cuboid::cuda
