foreach(topic disks caches drivers memory selftest)
  cuboid_pytest(faults_${topic} test_faulty_${topic}.py)
endforeach()

# Each is libcuda.so.1 in a folder of its name, for the tests to put in LD_LIBRARY_PATH.
foreach(name faulty_driver ancient_driver)
  add_library(${name} MODULE faulty_driver.c)
  set_target_properties(${name} PROPERTIES
    OUTPUT_NAME cuda SUFFIX .so.1 C_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
endforeach()
target_compile_definitions(ancient_driver PRIVATE IS_ANCIENT)
