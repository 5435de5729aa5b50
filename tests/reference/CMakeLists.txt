cuboid_test(reference SOURCES map_test.cpp operations_test.cpp USES reference test_support)
