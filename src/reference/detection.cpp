#include <algorithm>

#include "reference/elements.hpp"
#include "reference/operations.hpp"
#include "reference/region_bins.hpp"

namespace cuboid::reference {
namespace {

template <typename Real>
std::vector<Real> elements_as(const Tensor& tensor) {
  const std::vector<double> wide = widened<double>(tensor);
  return {wide.begin(), wide.end()};
}

template <typename Real>
Tensor pool_regions(const RoiAlign& op, const Call& call) {
  const std::vector<Real> x = elements_as<Real>(call.inputs[0]);
  const std::vector<Real> boxes = elements_as<Real>(call.inputs[1]);
  const Regions<Real> regions{op, call.inputs[0].extents(), x.data(), boxes.data(),
                              call.inputs[2].data<int64_t>()};
  std::vector<Real> y(element_count(call.extents));
  const int64_t channels = call.extents.back();
  for (int64_t bin = 0; bin < std::ssize(y) / channels; ++bin)
    pool_bin(regions, bin, y.data() + (bin * channels));
  return narrowed(call.type, call.extents, std::vector<double>(y.begin(), y.end()));
}

bool overlaps(const float* a, const float* b, int64_t axes, float threshold) {
  float shared = 1;
  float size_a = 1;
  float size_b = 1;
  for (int64_t low = 0; low < axes; ++low) {
    const int64_t high = axes + low;
    const float side = min_of(a[high], b[high]) - max_of(a[low], b[low]);
    if (!(side > 0)) return false;
    shared *= side;
    size_a *= a[high] - a[low];
    size_b *= b[high] - b[low];
  }
  return shared / (size_a + size_b - shared) > threshold;
}

}  // namespace

Tensor compute(const RoiAlign& op, const Call& call) {
  return call.type == DType::kF64 ? pool_regions<double>(op, call) : pool_regions<float>(op, call);
}

Tensor compute(const Suppress& /*op*/, const Call& call) {
  const int64_t length = call.inputs[0].extents()[1];
  const int64_t width = call.inputs[0].extents()[2];
  const int64_t most = call.extents[1];
  const float threshold = *call.inputs[2].data<float>();
  Tensor result(DType::kI32, call.extents);
  for (int64_t line = 0; line < call.extents[0]; ++line) {
    const float* boxes = call.inputs[0].data<float>() + (line * length * width);
    const int32_t* groups = call.inputs[1].data<int32_t>() + (line * length);
    int32_t* kept = result.mutable_data<int32_t>() + (line * most);
    int64_t count = 0;
    for (int64_t i = 0; i < length && count < most && groups[i] >= 0; ++i) {
      const auto covers = [&](int32_t other) {
        return groups[other] == groups[i] &&
               overlaps(boxes + (other * width), boxes + (i * width), width / 2, threshold);
      };
      if (std::none_of(kept, kept + count, covers)) kept[count++] = static_cast<int32_t>(i);
    }
    std::fill(kept + count, kept + most, -1);
  }
  return result;
}

}  // namespace cuboid::reference
