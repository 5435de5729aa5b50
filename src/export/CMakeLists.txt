cuboid_component(export
  SOURCES emitter.cpp export_onnx.cpp maps.cpp movement.cpp onnx_writer.cpp reductions.cpp
          sampling.cpp target.cpp tensorrt_rules.cpp windows.cpp
  USES import passes)
target_include_directories(cuboid_export SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
