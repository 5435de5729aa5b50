find_package(GTest REQUIRED)
include(GoogleTest)

# It needs the packages of requirements/test.txt, which `make test` puts in .venv.
find_program(CUBOID_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin REQUIRED)

foreach(folder support base ir reference passes fusion import runtime cpu cuda scans jobs api cli layout cases
               onnx_backend install plugins python tensorrt triton faults)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(bench)
add_subdirectory(fuzz)
add_subdirectory(limits)
include(quick.cmake)
