add_subdirectory(arrays)
add_subdirectory(volume)
add_subdirectory(video)
add_subdirectory(models)
