#pragma once

#include <optional>
#include <string>

#include "scans/formats.hpp"

namespace cuboid {

// NIfTI-1 or NIfTI-2, as one file or a pair, or Analyze 7.5; gzipped or not, in either byte order.
// A fourth or fifth axis becomes the channels.
const ScanFormat& nifti_format();

// By the mark in the header of a single file.
bool is_nifti_of_scores(const Bytes& file);

// What precedes the voxels in a single file. `extents` are [k, j, i] for labels, and
// [channels, k, j, i] for scores.
std::string nifti_header(DType type, const Extents& extents,
                         const std::optional<Geometry>& geometry, std::string_view extension = "");

}  // namespace cuboid
