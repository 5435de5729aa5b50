foreach(topic check compare export export_operators tools)
  cuboid_pytest(tensorrt_${topic} test_${topic}.py)
endforeach()
