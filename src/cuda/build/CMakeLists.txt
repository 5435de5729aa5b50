cuboid_component(cuda_build SOURCES build_plan.cpp USES cuda_exec)
