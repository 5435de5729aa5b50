# Both libraries check a clip's flags.
cuboid_component(clip_steps SOURCES clip_steps.cpp presets.cpp USES recipes)

cuboid_component(video
  SOURCES classify.cpp clip_layout.cpp clip_recipe.cpp decoder.cpp ffmpeg_log.cpp
          frames.cpp overlap.cpp picture_files.cpp resampling.cpp sampling.cpp scorer.cpp
          source.cpp tone_mapping.cpp urls.cpp
  USES arrays clip_steps)
