cuboid_test(api SOURCES api_test.cpp LIBRARIES libcuboid)
target_compile_definitions(test_api PRIVATE CASES="${PROJECT_SOURCE_DIR}/tests/cases")
