foreach(topic arrays commands engines outputs paths precision segment)
  cuboid_pytest(cli_${topic} test_${topic}.py)
endforeach()
