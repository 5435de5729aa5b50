find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(cuboid
  arguments.cpp console.cpp main.cpp scan_files.cpp text.cpp
  engine_commands.cpp model_commands.cpp selftest_command.cpp video_commands.cpp volume_commands.cpp
  tensorrt/onnx2trt.cpp tensorrt/output_files.cpp tensorrt/raw_tensors.cpp
  medical/nnunet_predict.cpp medical/python_flags.cpp medical/tools.cpp
  medical/total_segmentator.cpp
  tensorrt/scratch_folder.cpp tensorrt/trtexec.cpp tensorrt/trtexec_flags.cpp
  tensorrt/trtexec_reports.cpp)
target_link_libraries(cuboid PRIVATE libcuboid CLI11::CLI11 nlohmann_json::nlohmann_json)

# TotalSegmentator's tasks, as one JSON object in a string.
file(GLOB task_files CONFIGURE_DEPENDS medical/tasks/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${task_files})
set(tasks "")
set(comma "")
foreach(file ${task_files})
  cmake_path(GET file STEM name)
  file(READ ${file} content)
  string(APPEND tasks "${comma}\"${name}\": ${content}")
  set(comma ",")
endforeach()
file(CONFIGURE OUTPUT generated/tasks.inc CONTENT "R\"json({@tasks@})json\"\n" @ONLY)
target_include_directories(cuboid PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
