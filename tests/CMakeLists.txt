find_package(GTest REQUIRED)
include(GoogleTest)

foreach(folder support base ir reference passes import runtime cpu cuda builder jobs api)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
