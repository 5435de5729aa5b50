find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
cuboid_component(scans SOURCES ${sources} USES cpu recipes LIBRARIES ZLIB::ZLIB)
