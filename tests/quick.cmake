# `make check`: a sample of each part's tests. All together must stay under a minute on two cores.

# A filter that matches nothing fails.
function(quick_gtest name filter)
  add_test(NAME quick_${name} COMMAND test_${name} --gtest_filter=${filter})
  set_tests_properties(quick_${name} PROPERTIES
    LABELS quick FAIL_REGULAR_EXPRESSION "Running 0 tests")
endfunction()

function(quick_pytest name)
  cuboid_pytest(quick_${name} ${ARGN})
  set_tests_properties(quick_${name} PROPERTIES LABELS quick)
endfunction()

quick_gtest(cuda "FusedConvolution.NormsOnBothSides:Assembly.*")
foreach(name api base fusion import ir passes reference runtime)
  quick_gtest(${name} "*")
endforeach()
quick_gtest(cpu "CpuExecutor.*:CpuMap.*:CpuKernels.*:CpuWinograd.TakesIn*:CpuPool.*:Scan.*")

quick_pytest(torch python/pytorch/test_compile.py::test_it_is_called_like_the_original)
quick_pytest(python
  python/test_package.py::test_a_saved_engine_gives_the_frameworks_results
  python/test_ray.py::test_without_a_cluster_none_is_started)
quick_pytest(models
  cases/test_cpu.py::test_models
  import/test_tensorflow_models.py::test_norms_and_upsampling_are_recognised
  plugins/test_plugins.py::test_the_example_runs_between_layers_at_any_size)
quick_pytest(commands
  cli/test_commands.py
  cli/test_engines.py::test_an_engine_of_format_1_still_runs
  cli/test_engines.py::test_a_gpu_engine_is_built_anywhere_and_runs_on_the_cpu
  layout)
quick_pytest(scans_and_video
  jobs/test_format_1.py
  jobs/test_gstreamer.py::test_frames_pass_and_results_are_the_commands)
quick_pytest(other_tools
  tensorrt/test_compare.py::test_an_overflow_is_found_and_mended
  tensorrt/test_export.py::test_an_engine_exports_as_its_model_does
  tensorrt/test_tools.py::test_the_performance_summary
  triton/test_triton_export.py::test_ordinary_networks_are_batched
  install/test_tree.py::test_the_examples_build_with_pkg_config)
