find_package(ZLIB REQUIRED)

cuboid_component(volume
  SOURCES gzip.cpp intensity.cpp labels.cpp nifti.cpp segment.cpp
  USES arrays
  LIBRARIES ZLIB::ZLIB)
