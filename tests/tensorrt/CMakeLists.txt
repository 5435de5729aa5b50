foreach(topic check compare export export_operators tool_files tools)
  cuboid_pytest(tensorrt_${topic} test_${topic}.py)
endforeach()
