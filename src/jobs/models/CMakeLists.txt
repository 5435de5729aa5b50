cuboid_component(models
  SOURCES compare.cpp departure.cpp export.cpp rounding.cpp triton.cpp
  USES arrays export)
