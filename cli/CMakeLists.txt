find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(cuboid arguments.cpp console.cpp main.cpp render.cpp)
target_link_libraries(cuboid PRIVATE libcuboid CLI11::CLI11 nlohmann_json::nlohmann_json)
