#include "cuda/compile/tactics/conv/hopper.hpp"

#include <algorithm>

#include "base/checked.hpp"
#include "base/text.hpp"

namespace cuboid::cuda {

std::optional<RegisterSplit> split_registers(int64_t producers, int64_t producer_needs,
                                             int64_t consumers, int64_t consumer_needs,
                                             int64_t columns, int64_t blocks_per_multiprocessor) {
  constexpr int64_t kMostRegisters = 248;
  const int64_t warpgroups = producers + consumers;
  const int64_t even = std::min(
      kRegistersPerLane / (warpgroups * blocks_per_multiprocessor) / 8 * 8, kMostRegisters);
  // ptxas holds each single wgmma to the even share, whatever a warpgroup takes later.
  constexpr int64_t kBesidesTheSums = 26;
  if ((columns / 2) + kBesidesTheSums > even) return std::nullopt;
  if (std::max(producer_needs, consumer_needs) <= even) return RegisterSplit{};
  const int64_t producer = round_up(producer_needs, 8);
  const int64_t consumer =
      std::min(((even * warpgroups) - (producer * producers)) / consumers / 8 * 8, kMostRegisters);
  if (producer >= even || consumer < consumer_needs) return std::nullopt;
  return RegisterSplit{producer, consumer};
}

int64_t bytes_to_spread(const Setting& setting, int64_t needed_bytes, const Dim& blocks,
                        int64_t blocks_per_multiprocessor, double estimate_us) {
  // A very short kernel gains more from starting beside others.
  constexpr double kLongMicroseconds = 5;
  if (estimate_us < kLongMicroseconds) return needed_bytes;
  const int64_t share =
      std::clamp<int64_t>(ceil_div(setting.typical(blocks), setting.device.multiprocessors), 1,
                          blocks_per_multiprocessor);
  return std::max(needed_bytes, setting.device.shared_bytes_per_block(share + 1) + 256);
}

TensorMap channels_last_map(const View& x, const Shape& extents, const Extents& steps,
                            std::vector<int> box) {
  TensorMap map{.extents = {x.channels()}, .box = std::move(box), .steps = {1}};
  map.swizzle_bytes = static_cast<int>(size_bytes(x.type)) * map.box[0];
  if (size_bytes(x.type) == 1) {
    map.extents[0] = ceil_div(x.channels(), 2);
    map.box[0] /= 2;
  }
  if (x.type == DType::kF32) map.element = TensorMap::Element::kTf32;
  Dim stride_bytes = *row_pitch(x) * size_bytes(x.type);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    map.strides_bytes.push_back(stride_bytes);
    map.extents.push_back(extents[axis]);
    map.steps.push_back(static_cast<int>(steps[axis]));
    stride_bytes = stride_bytes * extents[axis];
  }
  return map;
}

void define_input_maps(KernelSource& source, const std::vector<View>& parts,
                       const std::function<TensorMap(const View&)>& map_of) {
  Shape depths;
  for (const View& part : parts) {
    source.tensor_map(depths.empty() ? "x_map" : text("x_map{}", depths.size()), map_of(part),
                      part);
    depths.push_back(parts.size() > 1 ? part.shape[1] : 0);
  }
  if (parts.empty()) source.member("DEVICE const TensorMap* x_map() const { return nullptr; }");
  source.constant("kParts", std::ssize(parts));
  source.extents("part_depth", depths);
}

void define_wgmma(KernelSource& source, DType operands, int64_t columns, int64_t stages,
                  const RegisterSplit& registers, int64_t blocks_per_multiprocessor) {
  std::vector<std::string> slots;
  std::vector<std::string> sums;
  for (int64_t i = 0; i < columns / 2; ++i) {
    slots.push_back(text("%{}", i));
    sums.push_back(text("\"+{}\"(d[{}])", is_float(operands) ? 'f' : 'r', i));
  }
  // The sums and both sides are scaled by 1. Only 16-bit sides could be transposed.
  const std::string types =
      is_float(operands)
          ? text("f32.{0}.{0}", operands == DType::kF32 ? "tf32" : device_type(operands))
          : text("s32.{}.s8", operands == DType::kI8 ? "s8" : "u8");
  source.macro(text("CUBOID_WGMMA_SHAPE \"m64n{}k{}.{} {{{}}}, %{}, %{}, 1{}{}\"", columns,
                    kStepBytes / size_bytes(operands), types, join(slots, ","), columns / 2,
                    (columns / 2) + 1, is_float(operands) ? ", 1, 1" : "",
                    is_half(operands) ? ", 0, 0" : ""));
  source.macro("CUBOID_WGMMA_SUMS(d) " + join(sums, ","));
  source.constant("kStages", stages);
  source.constant("kProducerRegisters", registers.producer);
  source.constant("kConsumerRegisters", registers.consumer);
  source.constant("kBlocksPerMultiprocessor", blocks_per_multiprocessor);
}

}  // namespace cuboid::cuda
