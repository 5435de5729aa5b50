cuboid_component(fusion SOURCES candidates.cpp folds.cpp strides.cpp USES ir)
