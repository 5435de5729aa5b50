cuboid_component(models
  SOURCES batching.cpp compare.cpp departure.cpp export.cpp rounding.cpp triton.cpp
  USES arrays export)
