# `cmake --install`. The component Runtime runs cuboid, and Development builds programs against it.
# Every path in the result is relative, so the tree may be moved.
if(SKBUILD)
  return()  # a wheel has a layout of its own
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The command is linked once, for both trees. CMake would otherwise reserve room for the installed
# path with an empty entry, which the loader takes for the working folder.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(library_folders "$ORIGIN/../lib" "$ORIGIN/${bin_to_lib}")
list(REMOVE_DUPLICATES library_folders)
set_target_properties(cuboid PROPERTIES
  INSTALL_RPATH "${library_folders}" BUILD_WITH_INSTALL_RPATH ON)

set_target_properties(libcuboid PROPERTIES EXPORT_NAME cuboid)
set_target_properties(libcuboid_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(libcuboid libcuboid_runtime PROPERTIES
  INSTALL_RPATH_USE_LINK_PATH ON  # for a dependency outside the system's folders
  INTERFACE_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

install(TARGETS cuboid COMPONENT Runtime)
install(TARGETS libcuboid libcuboid_runtime EXPORT cuboid
  LIBRARY COMPONENT Runtime NAMELINK_COMPONENT Development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET gdcm_module)
  install(TARGETS gdcm_module LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT Runtime)
endif()
install(FILES LICENSE README.md TYPE DOC COMPONENT Runtime)
install(DIRECTORY docs TYPE DOC COMPONENT Runtime)
install(DIRECTORY include/cuboid TYPE INCLUDE COMPONENT Development)

# The libraries' dependencies are all private, so the exported targets are the whole package.
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/cuboid)
install(EXPORT cuboid NAMESPACE cuboid:: FILE cuboidConfig.cmake
  DESTINATION ${package_folder} COMPONENT Development)
write_basic_package_version_file(cuboidConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/cuboidConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT Development)

# <library>.pc, for pkg-config.
function(cuboid_install_pkg_config library description)
  file(RELATIVE_PATH to_headers
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT Development)
endfunction()

cuboid_install_pkg_config(cuboid "Builds and runs inference engines, on the CPU or a GPU")
cuboid_install_pkg_config(cuboid_runtime "Runs cuboid's engines on a GPU")
