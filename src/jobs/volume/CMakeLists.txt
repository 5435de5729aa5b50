# Both libraries check a recipe's flags.
cuboid_component(recipe SOURCES recipe.cpp USES base)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/recipe\\.cpp$")
cuboid_component(volume SOURCES ${sources} USES arrays recipe scans voxels)
target_include_directories(cuboid_volume SYSTEM PRIVATE ${STB_INCLUDE_DIR})
# Its loops over voxels rely on the vectoriser.
set_source_files_properties(masks.cpp PROPERTIES COMPILE_OPTIONS -O3)
