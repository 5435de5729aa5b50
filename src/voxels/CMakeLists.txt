cuboid_component(voxels SOURCES voxel_device.cpp USES builder)
# The loops over rows rely on the vectoriser.
set_source_files_properties(voxel_device.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
