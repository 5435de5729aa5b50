# One folder of src/ as the static library cuboid_<name>. USES names the components that it may
# include; LIBRARIES names outside libraries, which stay private to it.
function(cuboid_component name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;LIBRARIES" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND cuboid_)
  add_library(cuboid_${name} STATIC ${ARG_SOURCES})
  target_include_directories(cuboid_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(cuboid_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LIBRARIES})
endfunction()

# Compiles a FlatBuffers schema, for `#include "<stem>_generated.h"` inside `target` alone.
function(cuboid_schema target schema)
  find_program(FLATC flatc REQUIRED)
  get_filename_component(stem ${schema} NAME_WE)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
  add_custom_command(
    OUTPUT ${folder}/${stem}_generated.h
    COMMAND ${FLATC} --cpp --scoped-enums -o ${folder} ${CMAKE_CURRENT_SOURCE_DIR}/${schema}
    DEPENDS ${schema})
  target_sources(${target} PRIVATE ${folder}/${stem}_generated.h)
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()

# A GoogleTest program, test_<name>, that CTest runs. Each test's label is its folder's name.
function(cuboid_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;LIBRARIES" ${ARGN})
  list(TRANSFORM ARG_USES PREPEND cuboid_)
  add_executable(test_${name} ${ARG_SOURCES})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(test_${name} PRIVATE -O0)
  target_link_libraries(test_${name} PRIVATE ${ARG_USES} ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  gtest_discover_tests(test_${name}
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS ${folder})
endfunction()

# Pytest's files or tests, in this folder, that CTest runs as <name>. The fixtures find the build in
# CUBOID_BUILD. A run that skips all its tests shows as skipped. Tests run side by side, so idle
# threads must not spin.
function(cuboid_pytest name)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE tests)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  add_test(NAME ${name} COMMAND ${CUBOID_PYTHON} -m pytest -q ${tests})
  set_tests_properties(${name} PROPERTIES
    LABELS ${folder}
    ENVIRONMENT "CUBOID_BUILD=${PROJECT_BINARY_DIR};CUBOID_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache;OMP_WAIT_POLICY=passive"
    SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
endfunction()
