cuboid_test(ir SOURCES dim_test.cpp graph_test.cpp scan_test.cpp USES ir test_support)
