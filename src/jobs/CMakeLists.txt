find_package(ZLIB REQUIRED)
# libzip's own CMake files demand its command-line tools, which Debian packages apart.
find_library(ZIP_LIBRARY zip REQUIRED)

cuboid_component(jobs
  SOURCES arrays/array_files.cpp arrays/bench.cpp arrays/convert.cpp arrays/npy.cpp arrays/run.cpp
          volume/gzip.cpp volume/intensity.cpp volume/labels.cpp volume/nifti.cpp
          volume/segment.cpp
  USES builder
  LIBRARIES ZLIB::ZLIB ${ZIP_LIBRARY})
