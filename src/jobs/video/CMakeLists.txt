cuboid_component(video
  SOURCES classify.cpp clip_recipe.cpp decoder.cpp frames.cpp process.cpp sampling.cpp scorer.cpp
  USES arrays)
