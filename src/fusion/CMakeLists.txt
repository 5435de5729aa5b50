cuboid_component(fusion SOURCES candidates.cpp USES ir)
