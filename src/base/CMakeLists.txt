# Both are used as headers alone, so that no library of ours links to them.
find_path(FMT_INCLUDE fmt/core.h REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)

string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
file(GLOB os_sources CONFIGURE_DEPENDS os/${system}/*.cpp)
find_package(Threads REQUIRED)
cuboid_component(base
  SOURCES bytes.cpp convert.cpp disk_cache.cpp dtype.cpp environment.cpp error.cpp files.cpp
          hash.cpp json.cpp limits.cpp npy.cpp outputs.cpp parse.cpp reporter.cpp tensor.cpp
          text.cpp ${os_sources}
  LIBRARIES ${CMAKE_DL_LIBS} Threads::Threads)
target_include_directories(cuboid_base SYSTEM PUBLIC ${FMT_INCLUDE} PRIVATE ${XXHASH_INCLUDE})
target_link_libraries(cuboid_base PUBLIC nlohmann_json::nlohmann_json)
