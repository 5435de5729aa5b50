# Link it with `USES test_support`, and include its headers as "support/graphs.hpp".
add_library(cuboid_test_support STATIC graphs.cpp random_network.cpp scans.cpp tensors.cpp)
target_include_directories(cuboid_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(cuboid_test_support PUBLIC cuboid_ir)
