#include "jobs/volume/parts.hpp"

#include <algorithm>

#include "cpu/parallel.hpp"

namespace cuboid {
namespace {

template <typename Work>
void with_label_type(const Tensor& labels, const Work& work) {
  if (labels.type() == DType::kU8) return work(uint8_t{});
  work(uint16_t{});
}

Geometry geometry_of(const Prepared& prepared, const Space& space) {
  Geometry geometry = {.to_ras = {}, .is_stated = space.is_stated};
  for (int axis = 0; axis < 3; ++axis) {
    const FileAxis from = prepared.way_back[axis].file;
    const double scale = (from.is_reversed ? -1 : 1) * prepared.spacing[axis] /
                         column_length(space.affine, from.axis);
    for (int row = 0; row < 3; ++row)
      geometry.to_ras[(4 * row) + 2 - axis] = scale * space.affine[(4 * row) + from.axis];
  }
  return geometry;
}

}  // namespace

ScanFiles as_scan(VoxelDevice& device, const Prepared& prepared, const std::string& path) {
  Volume volume = {.voxels = device.download(prepared.voxels)};
  if (prepared.space) volume.geometry = geometry_of(prepared, *prepared.space);
  return {{path}, {std::move(volume)}};
}

Prepared on_own_grid(const Grid& voxels) {
  Prepared own = {.voxels = voxels};
  for (int axis = 0; axis < 3; ++axis) {
    own.way_back[axis].file = {2 - axis};
    for (int voxel = 0; voxel < voxels.extents[axis]; ++voxel)
      own.way_back[axis].places.push_back({voxel, voxel, 0});
  }
  return own;
}

void merge_part(Tensor& whole, const Tensor& part, const std::vector<int>& relabel, int threads) {
  constexpr int64_t kChunk = 1 << 20;
  std::vector<uint16_t> table(UINT16_MAX + 1);
  std::copy_n(relabel.begin(), std::min(relabel.size(), table.size() - 1), table.begin() + 1);
  with_label_type(whole, [&]<typename To>(To) {
    with_label_type(part, [&]<typename From>(From) {
      To* merged = whole.mutable_data<To>();
      const From* own = part.data<From>();
      cpu::parallel_for(threads, whole.count(), kChunk, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) {
          if (const uint16_t label = table[own[i]]; label != 0) merged[i] = static_cast<To>(label);
        }
      });
    });
  });
}

Tensor on_scan_grid(const Tensor& labels, const Prepared& prepared, const Index3& kji,
                    int threads) {
  Tensor result(labels.type(), {kji[0], kji[1], kji[2]});
  const Grid kept = prepared.kept_part(
      Grid::dense({result.bytes().owner(), result.mutable_data<void>()}, labels.type(), 1, kji));
  const Extents strides = row_major_strides(labels.extents());
  std::array<std::vector<int64_t>, 3> offsets;
  for (int axis = 0; axis < 3; ++axis) {
    for (const voxels::Between& place : prepared.way_back[axis].places)
      offsets[axis].push_back((place.fraction < 0.5F ? place.low : place.high) * strides[axis]);
  }
  with_label_type(labels, [&]<typename T>(T) {
    cpu::parallel_for(threads, kept.extents[0], 1, [&](int64_t begin, int64_t end, int) {
      for (int64_t z = begin; z < end; ++z) {
        for (int64_t y = 0; y < kept.extents[1]; ++y) {
          const T* from = labels.data<T>() + offsets[0][z] + offsets[1][y];
          T* to = kept.view.row<T>(0, z, y);
          for (int64_t x = 0; x < kept.extents[2]; ++x)
            to[x * kept.view.strides[3]] = from[offsets[2][x]];
        }
      }
    });
  });
  return result;
}

}  // namespace cuboid
