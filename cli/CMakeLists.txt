find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(cuboid
  arguments.cpp console.cpp main.cpp scan_files.cpp text.cpp
  engine_commands.cpp model_commands.cpp selftest_command.cpp video_commands.cpp volume_commands.cpp
  tensorrt/onnx2trt.cpp tensorrt/output_files.cpp tensorrt/raw_tensors.cpp
  tensorrt/scratch_folder.cpp tensorrt/trtexec.cpp tensorrt/trtexec_flags.cpp
  tensorrt/trtexec_reports.cpp)
target_link_libraries(cuboid PRIVATE libcuboid CLI11::CLI11 nlohmann_json::nlohmann_json)
