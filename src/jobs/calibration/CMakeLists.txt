cuboid_component(calibration SOURCES arrays.cpp calibration.cpp clips.cpp USES arrays video volume)
