"""What of the GPU benchmark needs no GPU: its pages, its results file, and its workers' turns."""

import asyncio
import copy
import itertools
import math
import shutil
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench"
sys.path.insert(0, str(BENCH))

from gpu_pages import Pages  # noqa: E402
from gpu_results import MODERN, RESULTS, Results, checked  # noqa: E402
from gpu_workers import Pool, Worker  # noqa: E402


def test_the_pages_are_those_of_the_results_file():
    for path, content in Pages(Results(RESULTS)).files().items():
        assert path.read_text() == content, "run bench/gpu_pages.py"


@pytest.mark.parametrize("error", [0.1, math.nan])
def test_a_wrong_result_has_no_time_and_leaves_no_mean(tmp_path, error):
    results = Results(Path(shutil.copy(RESULTS, tmp_path)))
    results.set("c3d", "sm_75", checked(1.0, error))
    block = Pages(Results(results.path)).blocks()["generations"]
    assert "| failed |" in block
    assert "As sm_86, " in block and "As sm_75, " not in block


def test_the_modern_headline_is_the_mean_of_five_networks(tmp_path):
    results = Results(tmp_path / "results.json")
    results.describe(Results(RESULTS).content["setup"])
    for network, peer_ms in itertools.zip_longest(MODERN, (1, 2, 4, 8, 16), fillvalue=1000):
        results.set(network, "fp16", checked(2, 1e-3))
        results.set(network, "compiled", checked(peer_ms, 1e-3))
    blocks = Pages(results).modern_blocks()
    assert "**2.0 times as fast" in " ".join(blocks["modern_headline"].split())
    assert "| mvit_v2_s | 2.000 | 1000.000 | 500.00 |" in blocks["modern"]


def test_a_results_file_holds_one_card(tmp_path):
    Results(tmp_path / "results.json").describe({"card": "H100"})
    with pytest.raises(SystemExit, match=r"H100.*H200"):
        Results(tmp_path / "results.json").describe({"card": "H200"})


def run_workers(folder, *bodies):
    """Returns how each ended, and all that they said."""
    said = []

    async def run():
        pool = Pool(sharers=1, silence_s=60, turn_s=2)
        pool.may_time.set()
        runs = []
        for index, body in enumerate(bodies):
            script = folder / f"{index}.py"
            script.write_text(f"import time, gpu_workers\nchannel = gpu_workers.Channel()\n{body}")
            log, environment = script.with_suffix(".log"), {"PYTHONPATH": str(BENCH)}
            runs.append(pool.run(Worker(script, {}, log, 0, said.append, environment)))
        return await asyncio.gather(*runs)

    return asyncio.run(run()), said


def test_turns_do_not_overlap_and_outlive_a_crash_and_a_hang(tmp_path):
    takes_a_turn = """
with channel.holding("gpu"):
    start = time.monotonic()
    time.sleep(0.1)
    channel.send(span=[start, time.monotonic()])
"""
    endings, said = run_workers(
        tmp_path,
        'channel.send(take="gpu"); channel.send(take="cores"); 1 / 0',
        'channel.send(take="gpu"); time.sleep(600)',
        *[takes_a_turn] * 3,
    )
    assert endings[:2] == ["ZeroDivisionError: division by zero", "it took too long"]
    spans = sorted(message["span"] for message in said)
    assert len(spans) == 3
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))


def test_other_workers_stand_still_while_one_has_the_cores(tmp_path):
    started, ended = tmp_path / "started", tmp_path / "ended"
    ticks = f"""
import os
open("{started}", "w")
while not os.path.exists("{ended}"):
    channel.send(tick=time.monotonic())
    time.sleep(0.01)
"""
    stops = f"""
import os
while not os.path.exists("{started}"):
    time.sleep(0.01)
with channel.holding("gpu"), channel.holding("cores"):
    start = time.monotonic()
    time.sleep(0.4)
    channel.send(span=[start + 0.1, time.monotonic()])
open("{ended}", "w")
"""
    _, said = run_workers(tmp_path, ticks, stops)
    ((start, end),) = [message["span"] for message in said if "span" in message]
    assert [message for message in said if start < message.get("tick", 0) < end] == []


def test_batch_norm_is_folded_by_what_it_reads():
    import torch
    from pytorch_peer import fold_batch_norm
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.of_second = nn.Conv3d(2, 2, 1), nn.BatchNorm3d(2)
            self.second, self.of_first = nn.Conv3d(2, 2, 1), nn.BatchNorm3d(2)

        def forward(self, x):
            x = self.first(x)
            return x + self.of_second(self.second(self.of_first(x)))

    model, x = Network().eval(), torch.randn(1, 2, 3, 4, 5)
    for norm in (model.of_first, model.of_second):
        norm.running_mean.normal_()
    folded = fold_batch_norm(copy.deepcopy(model))
    assert (type(folded.of_first), type(folded.of_second)) == (nn.BatchNorm3d, nn.Identity)
    torch.testing.assert_close(folded(x), model(x))
