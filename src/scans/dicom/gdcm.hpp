#pragma once

#include <vector>

#include "base/bytes.hpp"
#include "scans/dicom/data_set.hpp"

// All that GDCM does for cuboid. It aborts on some damaged files, so the last two are called only
// in a child process.
namespace cuboid::dicom {

void require_gdcm();  // fails in a build without it

DataSet parse_header(const Bytes& file);

// Of all frames, little-endian, and cleared of the bits that are not stored. Fails unless they are
// `size` bytes.
std::vector<char> decode_pixels(const Bytes& file, size_t size);

}  // namespace cuboid::dicom
