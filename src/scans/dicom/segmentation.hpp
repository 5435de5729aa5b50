#pragma once

#include "scans/dicom/stacks.hpp"
#include "scans/formats.hpp"

// Labels as DICOM SEG, which belongs to the patient and study of its scan, and refers to each
// slice.
namespace cuboid::dicom {

// What a SEG needs of its scan. The frames are in the order of k.
DataSet source_of(const std::vector<Frame>& frames);

// The geometry's header must be an encoded source_of().
void check_source(const std::optional<Geometry>& geometry);
void write_segmentation(AtomicFile& file, const LabelMap& map);
bool is_our_segmentation(const Bytes& content);

}  // namespace cuboid::dicom
