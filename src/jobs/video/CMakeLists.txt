cuboid_component(video
  SOURCES classify.cpp clip_layout.cpp clip_recipe.cpp clip_steps.cpp decoder.cpp ffmpeg_log.cpp
          frames.cpp picture_files.cpp presets.cpp process.cpp resampling.cpp sampling.cpp scorer.cpp
          source.cpp tone_mapping.cpp urls.cpp
  USES arrays recipes)
