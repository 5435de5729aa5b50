cuboid_component(ir
  SOURCES decompositions.cpp dim.cpp dim_bounds.cpp dim_forms.cpp dim_simplify.cpp expr.cpp
          graph.cpp graph_text.cpp infer.cpp node_checks.cpp op_traits.cpp plugin.cpp
          quantised.cpp quantiser.cpp scan.cpp signature.cpp states.cpp window.cpp
  USES base)
