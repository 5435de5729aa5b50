def test_models(run_cases):
    run_cases()


def test_engines(run_cases):
    run_cases("--engine")
