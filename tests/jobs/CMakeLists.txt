file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(file ${files})
  string(REGEX REPLACE "^test_(.*)\\.py$" "jobs_\\1" name ${file})
  cuboid_pytest(${name} ${file})
endforeach()

cuboid_test(jobs SOURCES voxel_device_test.cpp USES volume test_rig)
