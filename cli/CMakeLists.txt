find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(cuboid
  arguments.cpp console.cpp main.cpp text.cpp
  engine_commands.cpp model_commands.cpp video_commands.cpp volume_commands.cpp)
target_link_libraries(cuboid PRIVATE libcuboid CLI11::CLI11 nlohmann_json::nlohmann_json)
