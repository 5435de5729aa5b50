find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/gdcm_module\\.cpp$")
add_library(scan_libraries INTERFACE)
target_link_libraries(scan_libraries INTERFACE ZLIB::ZLIB ${ISAL_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(scan_libraries SYSTEM INTERFACE ${ISAL_INCLUDE_DIR})
target_compile_definitions(scan_libraries INTERFACE CUBOID_VERSION="${PROJECT_VERSION}")
cuboid_component(scans SOURCES ${sources} USES cpu recipes LIBRARIES scan_libraries)

if(NOT CUBOID_DICOM)
  return()
endif()
# GDCM's own CMake files demand its VTK and Python bindings, which Debian packages apart.
find_path(GDCM_INCLUDE_DIR gdcmReader.h PATH_SUFFIXES gdcm-3.0 gdcm-3.2)
find_library(GDCM_MSFF_LIBRARY gdcmMSFF)
find_library(GDCM_DSED_LIBRARY gdcmDSED)
find_library(GDCM_COMMON_LIBRARY gdcmCommon)
if(NOT GDCM_INCLUDE_DIR OR NOT GDCM_MSFF_LIBRARY)
  message(WARNING "GDCM was not found, so this cuboid will refuse DICOM. Install libgdcm-dev, "
    "or configure with -DCUBOID_DICOM=OFF to do without it.")
  return()
endif()

add_library(gdcm_calls OBJECT dicom/gdcm_module.cpp)
target_include_directories(gdcm_calls SYSTEM PRIVATE ${GDCM_INCLUDE_DIR})
target_link_libraries(gdcm_calls PUBLIC
  cuboid_base ${GDCM_MSFF_LIBRARY} ${GDCM_DSED_LIBRARY} ${GDCM_COMMON_LIBRARY})

add_library(gdcm_module MODULE)
target_link_libraries(gdcm_module PRIVATE gdcm_calls)
set_target_properties(gdcm_module PROPERTIES
  OUTPUT_NAME cuboid_gdcm-${PROJECT_VERSION} INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(cuboid_scans gdcm_module)
