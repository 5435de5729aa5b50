#include "cuda/exec/bound_launch.hpp"

#include <cstdlib>
#include <limits>

#include "base/error.hpp"

namespace cuboid::cuda {
namespace {

// Values of the driver's enums for tensor maps.
constexpr int kMapOfUint16 = 1, kMapOfTf32 = 11;
constexpr int kPromoteTo64Bytes = 1, kPromoteTo128Bytes = 2;

int swizzle_code(int bytes) { return bytes == 128 ? 3 : bytes / 32; }

int64_t within(int64_t value, int64_t limit) {
  if (std::abs(value) > limit) {
    fail(ErrorKind::kUnsupported, "the size {} is beyond the GPU kernel's limit of {}", value,
         limit);
  }
  return value;
}

}  // namespace

BoundLaunch::BoundLaunch(const Launch& launch, Handle function, std::span<const int64_t> symbols)
    : launch_(&launch), function_(function) {
  constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();
  constexpr int64_t kTileOverhang = 1 << 20;  // kernels count past an extent by part of a tile
  blocks_ = within(launch.blocks.evaluate(symbols), kInt32Max);
  for (const Dim& value : launch.int32_values) {
    within(value.evaluate(symbols), kInt32Max - kTileOverhang);
  }
  for_each_address(launch, [&](const Address& address) {
    uses_callers_tensors_ |=
        address.space == Address::Space::kInput || address.space == Address::Space::kOutput;
  });
  for (const TensorMap& map : launch.maps) {
    BoundMap& bound = maps_.emplace_back();
    const auto evaluate_into = [&](auto* target, const std::vector<Dim>& dims) {
      for (const Dim& dim : dims) *target++ = dim.evaluate(symbols);
    };
    evaluate_into(bound.extents, map.extents);
    evaluate_into(bound.strides_bytes, map.strides_bytes);
    evaluate_into(bound.lower_corner, map.lower_corner);
    evaluate_into(bound.upper_corner, map.upper_corner);
    std::copy(map.box.begin(), map.box.end(), bound.box);
    std::copy(map.steps.begin(), map.steps.end(), bound.steps);
    bound.offset_bytes = map.base.offset_bytes.evaluate(symbols);
  }
  for (const Address& pointer : launch.pointers) {
    pointer_offsets_bytes_.push_back(pointer.offset_bytes.evaluate(symbols));
  }
  arguments_.resize(launch.maps.size() + ((launch.pointers.size() + launch.scalars.size()) / 16) +
                    1);
  for (size_t i = 0; i < launch.scalars.size(); ++i) {
    word(launch.pointers.size() + i) = launch.scalars[i].evaluate(symbols);
  }
}

uint64_t& BoundLaunch::word(size_t index) {
  return arguments_[maps_.size() + (index / 16)].words[index % 16];
}

DevicePointer BoundLaunch::base_of(const Address& address, const Memory& memory) const {
  switch (address.space) {
    case Address::Space::kBuffer:
      return memory.buffers[address.index];
    case Address::Space::kWeights:
      return memory.weights[address.index];
    case Address::Space::kInput:
      return memory.inputs[address.index];
    case Address::Space::kOutput:
      return memory.outputs[address.index];
    case Address::Space::kStatus:
      break;
  }
  return memory.status + (sizeof(int32_t) * launch_->layer);
}

void BoundLaunch::encode_map(size_t index, const Memory& memory, const Driver& driver) {
  if (driver.encode_tiled_map == nullptr || driver.encode_im2col_map == nullptr) {
    fail(ErrorKind::kDevice, "this engine needs an NVIDIA driver for CUDA 12 or newer");
  }
  const TensorMap& map = launch_->maps[index];
  const BoundMap& bound = maps_[index];
  const DevicePointer base = base_of(map.base, memory) + bound.offset_bytes;
  const auto rank = static_cast<uint32_t>(map.extents.size());
  const int swizzle = swizzle_code(map.swizzle_bytes);
  const int element = map.element == TensorMap::Element::kTf32 ? kMapOfTf32 : kMapOfUint16;
  Block& target = arguments_[index];
  // Of a narrow part of a Concat, whole lines of the cache would bring the other parts too.
  const bool is_narrow_part =
      bound.extents[0] * (element == kMapOfTf32 ? 4 : 2) <= 64 && bound.strides_bytes[0] >= 128;
  const int promotion = is_narrow_part ? kPromoteTo64Bytes : kPromoteTo128Bytes;
  if (map.lower_corner.empty()) {
    driver.check(
        driver.encode_tiled_map(&target, element, rank, base, bound.extents, bound.strides_bytes,
                                bound.box, bound.steps, 0, swizzle, promotion, 0),
        "describing a tensor");
    return;
  }
  driver.check(
      driver.encode_im2col_map(&target, element, rank, base, bound.extents, bound.strides_bytes,
                               bound.lower_corner, bound.upper_corner, bound.box[0], bound.box[1],
                               bound.steps, 0, swizzle, promotion, 0),
      "describing a tensor");
  // Drivers up to CUDA 13.1 set a bit that is wrong for im2col maps of small tensors.
  constexpr int kLastFaultyDriver = 13010;
  constexpr uint64_t kSmallTensorBytes = 128 << 10;
  int version = 0;
  driver.version(&version);
  if (version <= kLastFaultyDriver &&
      bound.extents[rank - 1] * bound.strides_bytes[rank - 2] < kSmallTensorBytes) {
    target.words[1] &= ~(uint64_t{1} << 21);
  }
}

void BoundLaunch::point_at(const Memory& memory, const Driver& driver) {
  if (is_empty()) return;
  for (size_t i = 0; i < maps_.size(); ++i) encode_map(i, memory, driver);
  for (size_t i = 0; i < pointer_offsets_bytes_.size(); ++i) {
    word(i) = base_of(launch_->pointers[i], memory) + pointer_offsets_bytes_[i];
  }
}

KernelNodeParameters BoundLaunch::node_parameters() {
  argument_list_ = arguments_.data();
  return {.function = function_,
          .grid = {blocks_, 1, 1},
          .block = {static_cast<unsigned>(launch_->threads), 1, 1},
          .shared_bytes = static_cast<unsigned>(launch_->shared_bytes),
          .arguments = &argument_list_};
}

void BoundLaunch::start(const Driver& driver, Handle stream) {
  if (is_empty()) return;
  const KernelNodeParameters node = node_parameters();
  driver.check(driver.launch(function_, blocks_, 1, 1, node.block[0], 1, 1, node.shared_bytes,
                             stream, node.arguments, nullptr),
               "launching a kernel");
}

}  // namespace cuboid::cuda
