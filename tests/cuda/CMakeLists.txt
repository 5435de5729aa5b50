# The GPU, or its emulator.
cuboid_component(test_rig
  SOURCES rig.cpp emulator/driver.cpp emulator/fibers.cpp
  USES cuda_compile passes reference test_support
  LIBRARIES ${CMAKE_DL_LIBS} GTest::gtest)
target_compile_options(cuboid_test_rig PRIVATE -O0)

cuboid_test(cuda
  SOURCES attention_test.cpp
          build_test.cpp callers_test.cpp conv_test.cpp detection_test.cpp networks_test.cpp
          ops_test.cpp quantised_test.cpp scan_test.cpp selftest_test.cpp past_test.cpp states_test.cpp
          less_arithmetic_test.cpp
  USES import selftest test_rig)
set_source_files_properties(detection_test.cpp PROPERTIES COMPILE_DEFINITIONS
  CUBOID_CASES="${PROJECT_SOURCE_DIR}/tests/cases")
set_source_files_properties(rig.cpp emulator/driver.cpp PROPERTIES COMPILE_DEFINITIONS
  "CUBOID_CXX=\"${CMAKE_CXX_COMPILER}\";CUBOID_TEST_SCRATCH=\"${CMAKE_CURRENT_BINARY_DIR}\";CUBOID_EMULATOR_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}/emulator\";CUBOID_KERNEL_FOLDER=\"${PROJECT_SOURCE_DIR}/src/cuda/kernels\"")
# Fibers jump between stacks, which hardened builds take for an attack.
set_source_files_properties(emulator/fibers.cpp PROPERTIES COMPILE_OPTIONS "-O2;-U_FORTIFY_SOURCE;-fcf-protection=none")
