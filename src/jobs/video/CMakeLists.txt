add_library(cuboid_video INTERFACE)
