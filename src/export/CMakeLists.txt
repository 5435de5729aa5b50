add_library(cuboid_export INTERFACE)
