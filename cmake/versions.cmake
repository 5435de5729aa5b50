# The least versions, which docs/install.md lists. An older one would fail in the middle of the build.
set(too_old "")

macro(cuboid_at_least name least found)
  if(NOT "${found}" STREQUAL "" AND "${found}" VERSION_LESS ${least})
    string(APPEND too_old " ${name} ${least} or later, and found ${found}\n")
  endif()
endmacro()

# Joins the numbers that the first of the headers to define them gives the macros, with dots.
function(cuboid_header_version result macros)
  file(GLOB headers ${ARGN})
  set(numbers "")
  foreach(header ${headers})
    foreach(macro ${macros})
      file(STRINGS ${header} line REGEX "^#define ${macro}[ \t]+[0-9]" LIMIT_COUNT 1)
      if(line MATCHES "[ \t]([0-9]+)")
        list(APPEND numbers ${CMAKE_MATCH_1})
      endif()
    endforeach()
    if(NOT numbers STREQUAL "")
      break()
    endif()
  endforeach()
  list(JOIN numbers . version)
  set(${result} "${version}" PARENT_SCOPE)
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  cuboid_at_least("GCC (sudo apt-get install g++-12)" 12 "${CMAKE_CXX_COMPILER_VERSION}")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  cuboid_at_least(Clang 14 "${CMAKE_CXX_COMPILER_VERSION}")
endif()
cuboid_at_least(CLI11 2.1 "${CLI11_VERSION}")
cuboid_at_least(nlohmann-json 3.10 "${nlohmann_json_VERSION}")
cuboid_header_version(found "FLATBUFFERS_VERSION_MAJOR;FLATBUFFERS_VERSION_MINOR"
  ${FLATBUFFERS_INCLUDE_DIR}/flatbuffers/base.h)
cuboid_at_least(FlatBuffers 1.12 "${found}")
cuboid_header_version(found FMT_VERSION ${FMT_INCLUDE}/fmt/core.h ${FMT_INCLUDE}/fmt/base.h)
if(found)
  math(EXPR major "${found} / 10000")
  math(EXPR minor "${found} / 100 % 100")
  set(found ${major}.${minor})
endif()
cuboid_at_least(fmt 8.1 "${found}")
cuboid_header_version(found "H5_VERS_MAJOR;H5_VERS_MINOR" ${HDF5_INCLUDE_DIR}/H5public.h)
cuboid_at_least(HDF5 1.10 "${found}")
cuboid_header_version(found "XXH_VERSION_MAJOR;XXH_VERSION_MINOR" ${XXHASH_INCLUDE}/xxhash.h)
cuboid_at_least(xxHash 0.8 "${found}")
if(CUBOID_ONEDNN)
  cuboid_header_version(found "DNNL_VERSION_MAJOR;DNNL_VERSION_MINOR"
    ${DNNL_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h)
  cuboid_at_least("oneDNN (or -DCUBOID_ONEDNN=OFF)" 2.2 "${found}")
endif()

if(too_old)
  message(FATAL_ERROR "cuboid needs:\n${too_old}"
    "Install those, name any unusual prefix in CMAKE_PREFIX_PATH, and use a new build folder. "
    "The packages of a release need none of them: see docs/install.md.")
endif()

# Ubuntu 22.04 has only Highway 0.16. It is small, so a later one is built with cuboid.
cuboid_header_version(found "HWY_MAJOR;HWY_MINOR;HWY_PATCH"
  ${HWY_INCLUDE_DIR}/hwy/highway.h ${HWY_INCLUDE_DIR}/hwy/base.h)
if(found VERSION_LESS 1.0.3)
  include(${CMAKE_CURRENT_LIST_DIR}/highway.cmake)
endif()
