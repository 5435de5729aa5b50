cuboid_component(passes
  SOURCES affine.cpp constants.cpp convolutions.cpp element_types.cpp layout.cpp maps.cpp
          movement.cpp norms.cpp numerics.cpp pipeline.cpp quantisation.cpp rewriter.cpp
          scans.cpp sink_transposes.cpp spelled_norms.cpp windows.cpp
  USES ir reference)
