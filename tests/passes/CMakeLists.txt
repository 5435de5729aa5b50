cuboid_test(passes
  SOURCES attention_test.cpp
          fusion_test.cpp layout_test.cpp numerics_test.cpp optimised.cpp random_graphs_test.cpp
          decoders_test.cpp scan_test.cpp simplify_test.cpp spelled_norms_test.cpp
  USES passes reference test_support)
