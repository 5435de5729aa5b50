add_library(test_operators MODULE operators.cpp)
target_include_directories(test_operators PRIVATE ${PROJECT_SOURCE_DIR}/include)

cuboid_pytest(plugins test_plugins.py)
