# Builds Highway from its source, in place of a system's that is too old.
set(CUBOID_HIGHWAY_URL https://github.com/google/highway/archive/refs/tags/1.0.3.tar.gz
  CACHE STRING "The source of Highway 1.0.3, for a system with an older one. It may be a file")
message(STATUS "Highway in ${HWY_INCLUDE_DIR} is too old, so cuboid fetches ${CUBOID_HIGHWAY_URL}. "
  "With no network, name a copy in CUBOID_HIGHWAY_URL")

include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
# The folder has no CMakeLists.txt, so Highway's own options and installation stay out.
FetchContent_Declare(highway URL ${CUBOID_HIGHWAY_URL} SOURCE_SUBDIR hwy
  URL_HASH SHA256=566fc77315878473d9a6bd815f7de78c73734acdcb745c3dde8579560ac5440e)
FetchContent_MakeAvailable(highway)

add_library(highway STATIC ${highway_SOURCE_DIR}/hwy/per_target.cc ${highway_SOURCE_DIR}/hwy/targets.cc)
target_include_directories(highway SYSTEM PUBLIC ${highway_SOURCE_DIR})
set(HWY_LIBRARY highway)
set(HWY_INCLUDE_DIR ${highway_SOURCE_DIR})
