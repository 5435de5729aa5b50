find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(scan_libraries INTERFACE)
target_link_libraries(scan_libraries INTERFACE ZLIB::ZLIB)

# GDCM's own CMake files demand its VTK and Python bindings, which Debian packages apart.
find_path(GDCM_INCLUDE_DIR gdcmReader.h PATH_SUFFIXES gdcm-3.0 gdcm-3.2)
find_library(GDCM_MSFF_LIBRARY gdcmMSFF)
find_library(GDCM_DSED_LIBRARY gdcmDSED)
find_library(GDCM_COMMON_LIBRARY gdcmCommon)
if(CUBOID_DICOM AND GDCM_INCLUDE_DIR AND GDCM_MSFF_LIBRARY)
  list(FILTER sources EXCLUDE REGEX "/gdcm_absent\\.cpp$")
  target_include_directories(scan_libraries SYSTEM INTERFACE ${GDCM_INCLUDE_DIR})
  target_link_libraries(scan_libraries INTERFACE
    ${GDCM_MSFF_LIBRARY} ${GDCM_DSED_LIBRARY} ${GDCM_COMMON_LIBRARY})
else()
  list(FILTER sources EXCLUDE REGEX "/gdcm\\.cpp$")
  if(CUBOID_DICOM)
    message(WARNING "GDCM was not found, so this cuboid will refuse DICOM. Install libgdcm-dev, "
      "or configure with -DCUBOID_DICOM=OFF to do without it.")
  endif()
endif()
target_compile_definitions(scan_libraries INTERFACE CUBOID_VERSION="${PROJECT_VERSION}")

cuboid_component(scans SOURCES ${sources} USES cpu recipes LIBRARIES scan_libraries)
