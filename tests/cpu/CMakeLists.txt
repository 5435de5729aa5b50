cuboid_test(cpu
  SOURCES attention_test.cpp bf16_test.cpp blocks_test.cpp
          executor_test.cpp harness.cpp integers_test.cpp kernels_test.cpp networks_test.cpp
          scan_test.cpp windows_test.cpp
  USES cpu passes reference test_support
  LIBRARIES ${HWY_LIBRARY})
target_include_directories(test_cpu SYSTEM PRIVATE ${HWY_INCLUDE_DIR})
