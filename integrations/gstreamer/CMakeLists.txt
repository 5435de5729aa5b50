# The element `cuboidinfer`, in lib/gstreamer-1.0. It is built where GStreamer's headers are.
option(CUBOID_GSTREAMER "Build the GStreamer element, if GStreamer is found" ON)
find_package(PkgConfig QUIET)
if(CUBOID_GSTREAMER AND PkgConfig_FOUND AND NOT SKBUILD)
  pkg_check_modules(GSTREAMER QUIET IMPORTED_TARGET gstreamer-video-1.0)
endif()
if(NOT TARGET PkgConfig::GSTREAMER)
  return()
endif()

include(GNUInstallDirs)
add_library(gstcuboid MODULE clip_result.cpp cuboidinfer.cpp rgb_frames.cpp)
target_link_libraries(gstcuboid PRIVATE libcuboid PkgConfig::GSTREAMER nlohmann_json::nlohmann_json)
target_compile_definitions(gstcuboid PRIVATE PACKAGE="cuboid" CUBOID_VERSION="${PROJECT_VERSION}")
# It came with GStreamer 1.24.
pkg_check_modules(GST_ANALYTICS QUIET IMPORTED_TARGET gstreamer-analytics-1.0)
if(TARGET PkgConfig::GST_ANALYTICS)
  target_link_libraries(gstcuboid PRIVATE PkgConfig::GST_ANALYTICS)
  target_compile_definitions(gstcuboid PRIVATE CUBOID_GST_ANALYTICS GST_USE_UNSTABLE_API)
endif()
set_target_properties(gstcuboid PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gstreamer-1.0 INSTALL_RPATH $ORIGIN/..)
install(TARGETS gstcuboid LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/gstreamer-1.0
  COMPONENT GStreamer EXCLUDE_FROM_ALL)
