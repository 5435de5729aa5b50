add_subdirectory(exec)
add_subdirectory(compile)
