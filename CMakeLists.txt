cmake_minimum_required(VERSION 3.22)
include(cmake/compiler.cmake)
project(cuboid VERSION 0.1.0 LANGUAGES C CXX)

option(CUBOID_ONEDNN "Use oneDNN for dense convolution and matmul on the CPU" ON)
option(CUBOID_DICOM "Read DICOM through GDCM, where that is found" ON)
option(CUBOID_TESTS "Build the tests" ON)

include(cmake/settings.cmake)
include(cmake/component.cmake)

foreach(folder base ir reference passes fusion import export runtime recipes cpu scans cuda builder voxels jobs api)
  add_subdirectory(src/${folder})
endforeach()
add_subdirectory(cli)
add_subdirectory(examples)
add_subdirectory(integrations/gstreamer)
add_subdirectory(python)
include(cmake/install.cmake)

if(CUBOID_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
