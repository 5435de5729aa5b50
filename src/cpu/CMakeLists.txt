find_package(OpenMP REQUIRED COMPONENTS CXX)
find_library(HWY_LIBRARY hwy REQUIRED)
find_path(HWY_INCLUDE_DIR hwy/highway.h REQUIRED)

set(simd_sources simd/attention.cpp simd/depthwise.cpp simd/elementwise.cpp simd/integer_products.cpp
  simd/integer_winograd.cpp simd/levels.cpp simd/point_products.cpp simd/products.cpp simd/reductions.cpp
  simd/sliding.cpp simd/windows.cpp simd/winograd.cpp)
cuboid_component(cpu
  SOURCES
    bound_graph.cpp
    device.cpp
    executor.cpp
    held_levels.cpp
    layer.cpp
    machine.cpp
    neighbours.cpp
    parallel.cpp
    program.cpp
    scan.cpp
    storage.cpp
    tactics.cpp
    team.cpp
    tuner.cpp
    weight_cache.cpp
    attention/addressing.cpp
    attention/attention.cpp
    attention/scores.cpp
    dense/affine_form.cpp
    dense/blocked.cpp
    dense/dense_kernel.cpp
    dense/integer.cpp
    dense/integer_winograd.cpp
    dense/measured.cpp
    dense/narrow.cpp
    dense/stretch_plan.cpp
    dense/tile_steps.cpp
    dense/upsampling.cpp
    dense/winograd.cpp
    dense/winograd_plan.cpp
    kernels/chunked.cpp
    kernels/convolution.cpp
    kernels/copy.cpp
    kernels/depthwise.cpp
    kernels/expansion.cpp
    kernels/fallback.cpp
    kernels/gelu_form.cpp
    kernels/indexing.cpp
    kernels/level_tables.cpp
    kernels/map.cpp
    kernels/map_compile.cpp
    kernels/map_run.cpp
    kernels/plugin.cpp
    kernels/pool.cpp
    kernels/pool_levels.cpp
    kernels/quantiser_form.cpp
    kernels/reduce.cpp
    kernels/row_norm.cpp
    kernels/sampling.cpp
    kernels/sliding.cpp
    kernels/softmax.cpp
    kernels/window_plan.cpp
    ${simd_sources}
  USES runtime reference fusion
  LIBRARIES ${HWY_LIBRARY} OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
target_include_directories(cuboid_cpu SYSTEM PRIVATE ${HWY_INCLUDE_DIR})

# The kernels keep arrays of vectors, which the scalable instruction sets do not allow.
set_source_files_properties(${simd_sources} PROPERTIES COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
set_source_files_properties(tuner.cpp PROPERTIES COMPILE_DEFINITIONS
  CUBOID_VERSION="${PROJECT_VERSION}")
# Conversions and repacking are plain loops, which -O2 alone leaves scalar.
set_source_files_properties(kernels/map_run.cpp dense/integer.cpp dense/integer_winograd.cpp dense/narrow.cpp
  dense/winograd.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(CUBOID_ONEDNN)
  # Its CMake package demands OpenCL's headers, which the CPU engine does not need.
  find_library(DNNL_LIBRARY dnnl)
  find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
  if(NOT DNNL_LIBRARY OR NOT DNNL_INCLUDE_DIR)
    message(FATAL_ERROR
      "oneDNN was not found: install libdnnl-dev, or configure with -DCUBOID_ONEDNN=OFF")
  endif()
  target_sources(cuboid_cpu PRIVATE onednn/adapter.cpp onednn/post_ops.cpp onednn/tactics.cpp)
  target_include_directories(cuboid_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
  target_link_libraries(cuboid_cpu PRIVATE ${DNNL_LIBRARY})
else()
  target_sources(cuboid_cpu PRIVATE onednn/absent.cpp)
endif()
