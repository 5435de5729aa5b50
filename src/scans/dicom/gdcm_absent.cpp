#include "base/error.hpp"
#include "scans/dicom/gdcm.hpp"

namespace cuboid::dicom {
namespace {

[[noreturn]] void fail_absent() {
  fail(ErrorKind::kUnsupported,
       "it is DICOM, and this cuboid was built without GDCM; convert it with dcm2niix, or install "
       "libgdcm-dev and build cuboid again");
}

}  // namespace

void require_gdcm() { fail_absent(); }
DataSet parse_header(const Bytes& /*file*/) { fail_absent(); }
std::vector<char> decode_pixels(const Bytes& /*file*/, size_t /*size*/) { fail_absent(); }

}  // namespace cuboid::dicom
