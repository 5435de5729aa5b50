cuboid_component(cuda_exec
  SOURCES backend.cpp bound_launch.cpp device_spec.cpp driver.cpp gpu.cpp launch_graph.cpp
          plan_codec.cpp program.cpp repeats.cpp schedule.cpp
  USES runtime
  LIBRARIES ${CMAKE_DL_LIBS})
cuboid_schema(cuboid_cuda_exec plan.fbs)
