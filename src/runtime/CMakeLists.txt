cuboid_component(runtime
  SOURCES context.cpp counts.cpp engine_file.cpp engine_saving.cpp guessed_size.cpp
          memory_planner.cpp op_codec.cpp ports.cpp reports.cpp states.cpp stored_graph.cpp
  USES ir)
cuboid_schema(cuboid_runtime engine.fbs)
