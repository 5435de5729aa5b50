foreach(topic arrays commands engines int8 outputs paths precision segment)
  cuboid_pytest(cli_${topic} test_${topic}.py)
endforeach()
