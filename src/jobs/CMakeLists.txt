foreach(folder arrays video volume)
  add_subdirectory(${folder})
endforeach()
