#include "scans/dicom/gdcm.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace cuboid::dicom {

const Gdcm& load_gdcm() {
  static const Gdcm* const calls = [] {
    void* module = dlopen("$ORIGIN/libcuboid_gdcm-" CUBOID_VERSION ".so", RTLD_NOW | RTLD_LOCAL);
    void* entry = module == nullptr ? nullptr : dlsym(module, "cuboid_gdcm");
    if (entry == nullptr) {
      fail(ErrorKind::kUnsupported,
           "it is DICOM, and this cuboid has no GDCM to read it ({}); convert it with dcm2niix, or "
           "install libgdcm-dev and build cuboid again",
           dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread
    }
    return reinterpret_cast<decltype(&cuboid_gdcm)>(entry)();
  }();
  return *calls;
}

}  // namespace cuboid::dicom
