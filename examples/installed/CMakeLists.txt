# A project of its own, built against an installed cuboid:
#
#   cmake -S examples/installed -B app -DCMAKE_PREFIX_PATH=/opt/cuboid && cmake --build app
cmake_minimum_required(VERSION 3.16)
project(cuboid_examples LANGUAGES C CXX)

find_package(cuboid 0.1 REQUIRED)

add_executable(run_model run_model.cpp)
target_compile_features(run_model PRIVATE cxx_std_17)
target_link_libraries(run_model PRIVATE cuboid::cuboid)

add_executable(run_engine ../run_engine.c)
target_link_libraries(run_engine PRIVATE cuboid::runtime)
