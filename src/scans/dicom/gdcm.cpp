#include "scans/dicom/gdcm.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/os/libraries.hpp"

namespace cuboid::dicom {

const Gdcm& load_gdcm() {
  static const Gdcm* const calls = [] {
    const std::filesystem::path folder = std::filesystem::path(os::own_file()).parent_path();
    const os::Library module(folder / ("libcuboid_gdcm-" CUBOID_VERSION ".so"));
    auto* entry = module.find<decltype(cuboid_gdcm)>("cuboid_gdcm");
    if (entry == nullptr) {
      fail(ErrorKind::kUnsupported,
           "it is DICOM, and this cuboid has no GDCM to read it ({}); convert it with dcm2niix, or "
           "install libgdcm-dev and build cuboid again",
           module.failure());
    }
    return entry();
  }();
  return *calls;
}

}  // namespace cuboid::dicom
