file(GLOB sources CONFIGURE_DEPENDS *.cpp)
cuboid_component(recipes SOURCES ${sources} USES runtime)
