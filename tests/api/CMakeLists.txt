cuboid_test(api SOURCES api_test.cpp endurance_test.cpp LIBRARIES libcuboid ${CMAKE_DL_LIBS})
target_compile_definitions(test_api PRIVATE CASES="${PROJECT_SOURCE_DIR}/tests/cases")
