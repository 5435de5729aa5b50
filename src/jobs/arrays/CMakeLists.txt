# libzip's own CMake files demand its command-line tools, which Debian packages apart.
find_library(ZIP_LIBRARY zip REQUIRED)

cuboid_component(arrays
  SOURCES array_files.cpp bench.cpp run.cpp
  USES builder recipes
  LIBRARIES ${ZIP_LIBRARY})
