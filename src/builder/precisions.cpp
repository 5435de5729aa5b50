#include "builder/precisions.hpp"

#include <algorithm>

#include "builder/layer_precisions.hpp"
#include "ir/op_traits.hpp"

namespace cuboid {
namespace {

bool multiplies_in(DType type, const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    if (const auto* scan = node.as<Scan>()) return multiplies_in(type, *scan->body);
    return has_role(node, kMultiplies) && !node.origin.precision &&
           graph.type(node.outputs[0]).element == type;
  });
}

}  // namespace

Precisions precisions_on(const std::optional<cuda::DeviceSpec>& gpu, const Graph& imported,
                         const PrecisionChoice& choice) {
  using enum Precision;
  const bool has_tf32 = gpu && gpu->has_mma(DType::kF32);
  Precision usual = choice.named.value_or(has_tf32 && choice.allows_tf32 ? kTf32 : kFp32);
  if (gpu && !has_tf32 && usual == kTf32) usual = kFp32;
  Precisions result{imported, usual == kInt8 ? kFp16 : usual, usual};
  if (choice.named || !gpu) return result;
  for (const Precision own : {kFp16, kBf16}) {
    const DType type = arithmetic_of(own).operands;
    // Every GPU converts float16 in hardware, and gains by its size even without tensor cores.
    if ((own != kFp16 && !gpu->has_mma(type)) || !multiplies_in(type, imported)) continue;
    result.graph = with_precision_for_type(result.graph, type, own);
    result.reported = own;
  }
  return result;
}

bool would_gain_by_fp16(const cuda::DeviceSpec& gpu, const Precisions& precisions) {
  return gpu.has_mma(DType::kF16) && !is_half(arithmetic_of(precisions.reported).operands) &&
         multiplies_in(DType::kF32, precisions.graph);
}

}  // namespace cuboid
