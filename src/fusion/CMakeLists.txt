cuboid_component(fusion SOURCES candidates.cpp strides.cpp USES ir)
