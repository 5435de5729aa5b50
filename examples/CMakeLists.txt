add_executable(run_engine run_engine.c)
target_compile_features(run_engine PRIVATE c_std_99)
target_link_libraries(run_engine PRIVATE libcuboid_runtime)

# installed/ is a project of its own. This target gives the linter its flags.
add_executable(run_model EXCLUDE_FROM_ALL installed/run_model.cpp)
target_link_libraries(run_model PRIVATE libcuboid)

add_library(temporal_shift MODULE plugin/temporal_shift.c)
target_compile_features(temporal_shift PRIVATE c_std_99)
target_include_directories(temporal_shift PRIVATE ${PROJECT_SOURCE_DIR}/include)
