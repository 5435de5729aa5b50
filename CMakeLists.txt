cmake_minimum_required(VERSION 3.22)
project(cuboid VERSION 0.1.0 LANGUAGES C CXX)

option(CUBOID_ONEDNN "Use oneDNN for dense convolution and matmul on the CPU" ON)
option(CUBOID_TESTS "Build the tests" ON)

include(cmake/settings.cmake)
include(cmake/component.cmake)

foreach(folder base ir reference passes import runtime cpu cuda builder jobs api)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${folder}/CMakeLists.txt)
    add_subdirectory(src/${folder})
  endif()
endforeach()
if(EXISTS ${PROJECT_SOURCE_DIR}/cli/CMakeLists.txt)
  add_subdirectory(cli)
  add_subdirectory(examples)
endif()

if(CUBOID_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
