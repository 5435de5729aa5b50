foreach(topic arrays commands engines segment)
  cuboid_pytest(cli_${topic} test_${topic}.py)
endforeach()
