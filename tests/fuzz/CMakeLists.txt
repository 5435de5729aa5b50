# The fuzzers are linked only in a build of their own, which sanitised.cmake sets up. Any other
# build only lists their sources, for clang-tidy.
set(src ${PROJECT_SOURCE_DIR}/src)
set(map_file_symbol _ZN6cuboid8map_fileERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE)

add_library(fuzz_support STATIC EXCLUDE_FROM_ALL graphs.cpp harness.cpp protobuf_mutator.cpp)
target_include_directories(fuzz_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(fuzz_support SYSTEM PUBLIC
  ${PROTOZERO_INCLUDE_DIR} ${PROJECT_BINARY_DIR}/src/runtime/generated)
target_compile_definitions(fuzz_support PRIVATE MAP_FILE_SYMBOL="${map_file_symbol}")
target_link_libraries(fuzz_support PUBLIC cuboid_import cuboid_passes cuboid_runtime)

add_custom_target(fuzzers)
foreach(reader arrays calibration checkpoint engine graphdef keras onnx saved_model scans typed)
  add_executable(fuzz_${reader} EXCLUDE_FROM_ALL ${reader}_fuzzer.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE fuzz_support)
  add_dependencies(fuzzers fuzz_${reader})
endforeach()
target_sources(fuzz_calibration PRIVATE ${src}/builder/calibration/cache.cpp)
target_link_libraries(fuzz_checkpoint PRIVATE ${ZIP_LIBRARY})
target_link_libraries(fuzz_typed PRIVATE cuboid_recipes cuboid_recipe)

if(TARGET gdcm_calls)
  target_sources(fuzz_scans PRIVATE linked_gdcm.cpp)
  target_link_libraries(fuzz_scans PRIVATE gdcm_calls)
endif()

if(NOT CUBOID_FUZZERS)
  return()
endif()

# Recent kernels may load a position-independent program where an older ASan wants its heap.
target_link_options(fuzz_support PUBLIC -fsanitize=fuzzer -no-pie LINKER:--wrap=${map_file_symbol})

# The components of these readers use the back ends, which would double the time to build.
find_package(OpenMP REQUIRED COMPONENTS CXX)
get_target_property(scan_sources cuboid_scans SOURCES)
add_library(fuzz_job_readers STATIC
  ${src}/cpu/parallel.cpp ${src}/cpu/team.cpp ${src}/cpu/machine.cpp
  ${src}/jobs/arrays/array_files.cpp ${scan_sources})
target_link_libraries(fuzz_job_readers PRIVATE cuboid_recipes ${ZIP_LIBRARY} scan_libraries OpenMP::OpenMP_CXX)
target_link_libraries(fuzz_arrays PRIVATE fuzz_job_readers)
target_link_libraries(fuzz_scans PRIVATE fuzz_job_readers)
target_link_libraries(fuzz_engine PRIVATE cuboid_cuda_exec)

# Tracing the mutators would slow them, and add nothing to the readers' coverage.
set_source_files_properties(harness.cpp keras_fuzzer.cpp protobuf_mutator.cpp
  PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link,undefined)

# The standard headers are a third of these components' compile time.
foreach(component import passes)
  target_precompile_headers(cuboid_${component} PRIVATE
    <algorithm> <cmath> <functional> <map> <memory> <numeric> <optional> <set> <span> <string>
    <unordered_map> <variant> <vector> <fmt/core.h>)
endforeach()
