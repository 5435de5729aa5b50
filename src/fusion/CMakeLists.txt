cuboid_component(fusion SOURCES candidates.cpp folds.cpp gathered_rows.cpp strides.cpp USES ir)
