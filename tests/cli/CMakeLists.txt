foreach(topic arrays commands engines outputs paths segment)
  cuboid_pytest(cli_${topic} test_${topic}.py)
endforeach()
