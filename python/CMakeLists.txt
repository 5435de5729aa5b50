# The package `cuboid`. pip builds it through scikit-build-core. Any other build leaves it in
# build/python, if CUBOID_PYTHON has nanobind.
if(NOT SKBUILD)
  if(NOT CUBOID_PYTHON OR CMAKE_CROSSCOMPILING)
    return()
  endif()
  execute_process(COMMAND ${CUBOID_PYTHON} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT nanobind_ROOT)
    return()
  endif()
  set(Python_EXECUTABLE ${CUBOID_PYTHON})
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(python_package STABLE_ABI NB_SUPPRESS_WARNINGS
  native/arrays.cpp native/commands.cpp native/engine.cpp native/module.cpp)
target_link_libraries(python_package PRIVATE libcuboid)
set(package ${PROJECT_BINARY_DIR}/python/cuboid)
set_target_properties(python_package PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)

if(SKBUILD)
  set_target_properties(cuboid PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  install(TARGETS python_package LIBRARY DESTINATION cuboid COMPONENT python)
  install(TARGETS libcuboid LIBRARY DESTINATION cuboid/lib COMPONENT python NAMELINK_SKIP)
  if(TARGET gdcm_module)
    install(TARGETS gdcm_module LIBRARY DESTINATION cuboid/lib COMPONENT python)
  endif()
  install(TARGETS cuboid RUNTIME DESTINATION cuboid/bin COMPONENT python)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION cuboid COMPONENT python)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
    cuboid/*.py cuboid/monai cuboid/ray cuboid/tensorrt cuboid/torch _cuboid_launcher)
  foreach(source ${sources})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${package}/../${source} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
  # What pip would write, so that torch.compile finds the back end here too.
  file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "cuboid.torch._backend")
  string(REPLACE "\"" "" backend "${backend}")
  file(WRITE ${package}.dist-info/entry_points.txt "[torch_dynamo_backends]\n${backend}\n")
  file(WRITE ${package}.dist-info/METADATA "Name: cuboid\nVersion: ${PROJECT_VERSION}\n")
endif()
