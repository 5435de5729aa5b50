from _cuboid_launcher import main

main()
