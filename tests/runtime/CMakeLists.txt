cuboid_test(runtime
  SOURCES context_test.cpp engine_file_test.cpp guessed_size_test.cpp memory_planner_test.cpp
  USES runtime test_support)
