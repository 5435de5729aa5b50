#pragma once

#include <vector>

#include "base/bytes.hpp"
#include "scans/dicom/data_set.hpp"

namespace cuboid::dicom {

struct PixelFacts {
  size_t size_bytes;  // of all frames
  int stored_bits;
  bool is_signed;
};

// All that GDCM does for cuboid. It aborts on some damaged files, so these are called only in a
// child process. They notice a truncated file, unless it is deflated.
struct Gdcm {
  DataSet (*parse_header)(const Bytes& file);
  // Little-endian, and cleared of the bits that are not stored.
  std::vector<char> (*decode_pixels)(const Bytes& file, const PixelFacts& facts);
};

// Loading GDCM would double the time that any command takes to start. So it lies behind a module
// beside libcuboid, which the first call loads. Fails in a build without it.
const Gdcm& load_gdcm();

}  // namespace cuboid::dicom

extern "C" [[gnu::visibility("default")]] const cuboid::dicom::Gdcm* cuboid_gdcm();  // the module's
