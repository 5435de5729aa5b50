#pragma once

#include <vector>

#include "jobs/volume/preparation.hpp"

// A stage may leave its prepared voxels to several others, which each find some of the labels.
namespace cuboid {

// The prepared voxels on the host, as a scan whose k, j and i are the recipe's axes.
ScanFiles as_scan(VoxelDevice& device, const Prepared& prepared, const std::string& path);

// Prepared voxels whose labels stay on their grid.
Prepared on_own_grid(const Grid& voxels);

// Writes what `relabel` makes of a part's labels over `whole`, except where that is background.
void merge_part(Tensor& whole, const Tensor& part, const std::vector<int>& relabel, int threads);

// Each voxel of the scan takes the nearest of the prepared ones' labels.
Tensor on_scan_grid(const Tensor& labels, const Prepared& prepared, const Index3& kji, int threads);

}  // namespace cuboid
