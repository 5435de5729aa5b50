# libcuboid_runtime and its example, which are all that builds for Windows.
find_package(nlohmann_json 3.10 REQUIRED)
foreach(folder base ir runtime recipes cuda/exec builder jobs/video jobs/volume api)
  add_subdirectory(src/${folder} EXCLUDE_FROM_ALL)
endforeach()
add_subdirectory(examples EXCLUDE_FROM_ALL)
set_target_properties(run_engine PROPERTIES EXCLUDE_FROM_ALL OFF)
# So that it needs none of the compiler's own DLLs.
target_link_options(libcuboid_runtime PRIVATE -static)
