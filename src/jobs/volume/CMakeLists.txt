find_package(ZLIB REQUIRED)

# Both libraries check a recipe's flags.
cuboid_component(recipe SOURCES recipe.cpp USES base)

cuboid_component(volume
  SOURCES folders.cpp gzip.cpp intensity.cpp labels.cpp network.cpp nifti.cpp
          nnunet_plans.cpp preparation.cpp preview.cpp recipe_files.cpp resampling.cpp results.cpp scan.cpp
          scores.cpp segment.cpp sliding.cpp space.cpp trainers.cpp volume_file.cpp
          voxel_device.cpp windows.cpp
  USES arrays recipe
  LIBRARIES ZLIB::ZLIB)
target_include_directories(cuboid_volume SYSTEM PRIVATE ${STB_INCLUDE_DIR})
# The loops over rows rely on the vectoriser.
set_source_files_properties(voxel_device.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
