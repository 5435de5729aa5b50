import pytest


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("flags", [[], ["--engine"]], ids=["models", "engines"])
def test_cases(gpu, run_cases, precision, flags):
    run_cases("--device", "cuda", "--precision", precision, "--timeout", "600", *flags)
