add_subdirectory(exec)
add_subdirectory(build)
