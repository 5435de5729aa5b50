# libzip's own CMake files demand its command-line tools, which Debian packages apart.
find_library(ZIP_LIBRARY zip REQUIRED)

cuboid_component(arrays
  SOURCES array_files.cpp bench.cpp convert.cpp label_names.cpp npy.cpp run.cpp typed_json.cpp
  USES builder
  LIBRARIES ${ZIP_LIBRARY} nlohmann_json::nlohmann_json)
