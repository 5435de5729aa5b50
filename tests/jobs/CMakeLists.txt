foreach(topic monai nnunet recipes batches real_scans classify score_kinds gstreamer)
  cuboid_pytest(jobs_${topic} test_${topic}.py)
endforeach()

cuboid_test(jobs SOURCES voxel_device_test.cpp USES volume test_rig)
