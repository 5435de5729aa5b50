set(kernels ${PROJECT_SOURCE_DIR}/src/cuda/kernels)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.cpp)
file(GLOB kernel_files CONFIGURE_DEPENDS ${kernels}/*.cuh)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${kernels} -DOUTPUT=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake
  DEPENDS ${kernel_files} ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)

find_package(Threads REQUIRED)
cuboid_component(cuda_build
  SOURCES
    assembly.cpp build_plan.cpp conv_neighbours.cpp device_spec.cpp lowering.cpp scan.cpp
    storage.cpp trial.cpp tuner.cpp
    codegen/fused.cpp codegen/kernel_source.cpp codegen/view.cpp codegen/workspace.cpp
    jit/headers.cpp jit/kernel_library.cpp jit/nvrtc.cpp ${embedded}
    tactics/conv_depthwise_tactics.cpp tactics/conv_families.cpp tactics/conv_forms.cpp
    tactics/conv_marching_schedule.cpp tactics/conv_marching_tactics.cpp tactics/conv_mma_tactics.cpp
    tactics/conv_portable_tactics.cpp tactics/conv_problem.cpp tactics/conv_weights.cpp
    tactics/conv_wgmma_tactics.cpp tactics/hopper.cpp tactics/movement.cpp tactics/plugin.cpp
    tactics/pool.cpp tactics/reductions.cpp tactics/sampling.cpp tactics/statistics.cpp
    tactics/windows.cpp
  USES cuda_exec
  LIBRARIES ${CMAKE_DL_LIBS} Threads::Threads)
