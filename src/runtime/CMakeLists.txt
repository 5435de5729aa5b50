cuboid_component(runtime
  SOURCES context.cpp engine_file.cpp op_codec.cpp stored_graph.cpp
  USES ir)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/memory_planner.cpp)
  target_sources(cuboid_runtime PRIVATE memory_planner.cpp)
endif()
cuboid_schema(cuboid_runtime engine.fbs)
