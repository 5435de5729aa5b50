# What the two libraries share. Each adds its own cuboid_engine_open.
add_library(cuboid_api OBJECT
  boundary.cpp engine.cpp options.cpp
  array_keys.cpp build_keys.cpp scan_keys.cpp video_keys.cpp volume_keys.cpp)
target_include_directories(cuboid_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(cuboid_api PUBLIC cuboid_loader cuboid_clip_steps cuboid_recipe)
target_compile_definitions(cuboid_api PRIVATE CUBOID_VERSION="${PROJECT_VERSION}")

# The target lib<name>, which exports the C API and nothing else.
function(cuboid_public_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND cuboid_)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  add_library(lib${name} SHARED ${ARG_SOURCES})
  target_include_directories(lib${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(lib${name} PRIVATE cuboid_api ${ARG_USES})
  target_link_options(lib${name} PRIVATE
    LINKER:--version-script=${exports},--as-needed,--no-undefined)
  set_target_properties(lib${name} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
endfunction()

cuboid_public_library(cuboid
  SOURCES full_library.cpp job_calls.cpp model_calls.cpp selftest_call.cpp
  USES arrays calibration models selftest video volume)
cuboid_public_library(cuboid_runtime SOURCES runtime_library.cpp USES loader)
