"""A short run of each fuzzer from a fixed seed. `make fuzz` is the long one."""

import pytest
from campaign import READERS, Fuzzer, build_fuzzers

MUTATIONS = {"arrays": 20_000, "scans": 6000, "checkpoint": 1000, "saved_model": 1000}


@pytest.fixture(scope="session")
def programs(build):
    return build_fuzzers(build)


@pytest.mark.parametrize("reader", READERS)
def test_a_seeded_run_finds_no_fault(reader, programs, build, tmp_path):
    fuzzer = Fuzzer(reader, programs, tmp_path)
    fuzzer.sow(build)
    seeds = len(list(fuzzer.corpus.iterdir()))
    runs = seeds + MUTATIONS.get(reader, 3000)
    assert fuzzer.run("-seed=1", f"-runs={runs}"), fuzzer.log.read_text(errors="replace")[-8000:]
    assert fuzzer.totals()["executions"] >= runs
    # Inputs that all stopped at a checksum, or at a first check, would reach no new code.
    assert len(list(fuzzer.corpus.iterdir())) > seeds + 10
