# Looks for every outside library before any folder needs one, so that one message names all that
# are missing. The folders find the same cache variables filled. A new library belongs here too.
set(missing_packages "")

# Notes the Debian package as missing unless each of the named variables is set.
macro(cuboid_require package)
  foreach(found ${ARGN})
    if(NOT ${found})
      list(APPEND missing_packages ${package})
    endif()
  endforeach()
endmacro()

find_program(FLATC flatc)
cuboid_require(flatbuffers-compiler FLATC)
find_package(CLI11 QUIET)
cuboid_require(libcli11-dev CLI11_FOUND)
if(CUBOID_ONEDNN)
  find_library(DNNL_LIBRARY dnnl)
  find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
  cuboid_require(libdnnl-dev DNNL_LIBRARY DNNL_INCLUDE_DIR)
endif()
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h)
cuboid_require(libflatbuffers-dev FLATBUFFERS_INCLUDE_DIR)
find_path(FMT_INCLUDE fmt/core.h)
cuboid_require(libfmt-dev FMT_INCLUDE)
find_path(HDF5_INCLUDE_DIR hdf5.h HINTS ${HDF5_ROOT}/include PATH_SUFFIXES hdf5/serial)
find_library(HDF5_LIBRARY NAMES hdf5_serial hdf5 NAMES_PER_DIR HINTS ${HDF5_ROOT}/lib)
cuboid_require(libhdf5-dev HDF5_INCLUDE_DIR HDF5_LIBRARY)
find_library(HWY_LIBRARY hwy)
find_path(HWY_INCLUDE_DIR hwy/highway.h)
cuboid_require(libhwy-dev HWY_LIBRARY HWY_INCLUDE_DIR)
find_library(ISAL_LIBRARY isal)
find_path(ISAL_INCLUDE_DIR isa-l/igzip_lib.h)
cuboid_require(libisal-dev ISAL_LIBRARY ISAL_INCLUDE_DIR)
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)  # GCC brings its own
  find_package(OpenMP QUIET COMPONENTS CXX)
  cuboid_require(libomp-dev OpenMP_CXX_FOUND)
endif()
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
cuboid_require(libprotozero-dev PROTOZERO_INCLUDE_DIR)
find_path(STB_INCLUDE_DIR stb_image_write.h PATH_SUFFIXES stb)
cuboid_require(libstb-dev STB_INCLUDE_DIR)
find_path(XXHASH_INCLUDE xxhash.h)
cuboid_require(libxxhash-dev XXHASH_INCLUDE)
find_library(ZIP_LIBRARY zip)
cuboid_require(libzip-dev ZIP_LIBRARY)
find_package(nlohmann_json QUIET)
cuboid_require(nlohmann-json3-dev nlohmann_json_FOUND)
find_package(ZLIB QUIET)
cuboid_require(zlib1g-dev ZLIB_FOUND)

if(CUBOID_TESTS)
  find_package(GTest QUIET)
  cuboid_require(libgtest-dev GTest_FOUND)
  if(NOT TARGET GTest::gmock)
    list(APPEND missing_packages libgmock-dev)
  endif()
endif()

if(SKBUILD)  # pip is building the Python package
  find_package(Python QUIET COMPONENTS Interpreter Development.Module)
  cuboid_require(python3-dev Python_Development.Module_FOUND)
endif()

if(missing_packages)
  list(REMOVE_DUPLICATES missing_packages)
  list(SORT missing_packages)
  list(JOIN missing_packages " " missing_packages)
  # CMake does not wrap a line that starts with a space.
  message(FATAL_ERROR
    "cuboid needs libraries that were not found. On Debian or Ubuntu, run this and try again:\n"
    " sudo apt-get install ${missing_packages}\n"
    "Elsewhere, install their equals, and name any unusual prefix in CMAKE_PREFIX_PATH.")
endif()

include(${CMAKE_CURRENT_LIST_DIR}/versions.cmake)
