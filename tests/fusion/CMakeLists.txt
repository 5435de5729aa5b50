cuboid_test(fusion SOURCES candidates_test.cpp USES fusion test_support)
