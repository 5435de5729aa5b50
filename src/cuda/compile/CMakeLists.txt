set(kernels ${PROJECT_SOURCE_DIR}/src/cuda/kernels)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_kernels.cpp)
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS ${kernels}/*.cuh)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${kernels} -DOUTPUT=${embedded}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake
  DEPENDS ${kernel_files} ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)

file(GLOB_RECURSE tactics CONFIGURE_DEPENDS tactics/*.cpp)
find_package(Threads REQUIRED)
cuboid_component(cuda_compile
  SOURCES
    assembly.cpp attention.cpp build_plan.cpp conv_layers.cpp layer_list.cpp lowering.cpp scan.cpp
    folded_layers.cpp rewrites.cpp storage.cpp trial.cpp tuner.cpp
    codegen/fused.cpp codegen/kernel_source.cpp codegen/view.cpp codegen/workspace.cpp
    codegen/gelu.cpp perceptron.cpp row_layers.cpp
    jit/headers.cpp jit/kernel_library.cpp jit/nvrtc.cpp ${embedded}
    ${tactics}
  USES cuda_exec fusion
  LIBRARIES ${CMAKE_DL_LIBS} Threads::Threads)
