cuboid_test(base SOURCES base_test.cpp gpu_driver_test.cpp USES base)
