file(GLOB sources CONFIGURE_DEPENDS *.cpp)
cuboid_component(recipes SOURCES ${sources} USES runtime LIBRARIES nlohmann_json::nlohmann_json)
