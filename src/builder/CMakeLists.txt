# The part that libcuboid_runtime has too: it loads a stored plan, and lowers nothing.
cuboid_component(loader SOURCES loader.cpp USES runtime cuda_exec)

cuboid_component(selftest
  SOURCES selftest/networks.cpp selftest/selftest.cpp
  USES passes reference cuda_compile)
target_compile_definitions(cuboid_selftest PRIVATE CUBOID_VERSION="${PROJECT_VERSION}")

cuboid_component(builder
  SOURCES builder.cpp inspection.cpp layer_precisions.cpp precisions.cpp
  USES loader import passes cpu cuda_compile)
target_sources(cuboid_builder PRIVATE model.cpp plan_cache.cpp
  calibration/agreement.cpp calibration/cache.cpp calibration/calibrate.cpp
  calibration/histogram.cpp calibration/scales.cpp calibration/sharing.cpp
  calibration/sites.cpp)
target_compile_definitions(cuboid_builder PRIVATE CUBOID_VERSION="${PROJECT_VERSION}")
