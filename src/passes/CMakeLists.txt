cuboid_component(passes
  SOURCES affine.cpp constants.cpp convolutions.cpp element_types.cpp layout.cpp levels.cpp maps.cpp
          movement.cpp norms.cpp numerics.cpp pipeline.cpp quantisation.cpp requantising.cpp rewriter.cpp
          scans.cpp sink_transposes.cpp spelled_norms.cpp windows.cpp
          modulation.cpp splits.cpp
          histories.cpp streams/derive.cpp streams/flows.cpp streams/frame_rules.cpp
          streams/edges.cpp streams/time_rules.cpp
          attention.cpp batch_axes.cpp projections.cpp query_terms.cpp row_moves.cpp row_norms.cpp
          rotary.cpp score_expr.cpp
  USES ir reference)
