import re
from collections import Counter
from pathlib import Path

import pytest
from backend_cases import converted_cases, node_cases
from run_backend_tests import Runner

PAGE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
SUPPORTED = set(re.findall(r"`(\w+)`", PAGE.split("## Supported operators")[1].split("\n## ")[0]))

# Valid uses of supported operators that docs/operators.md rules out.
MAY_BE_REFUSED = re.compile(r"test_training_dropout(_default)?(_mask)?|test_scan_sum")


@pytest.fixture(scope="module", params=["Node", "Converted from PyTorch"])
def suite(request, build):
    load = node_cases if request.param == "Node" else converted_cases
    cases = load(build / "onnx-backend")
    return request.param, cases, Runner(build).run_all(cases, jobs=2)


def test_nothing_is_wrong_or_refused_without_a_name(suite):
    _, _, outcomes = suite
    assert {name: o.detail for name, o in outcomes.items() if o.verdict == "failed"} == {}


def test_supported_operators_pass_in_the_ordinary_types(suite):
    _, cases, outcomes = suite
    promised = [
        case.name
        for case in cases
        if case.op_types() <= SUPPORTED
        and case.has_ordinary_types()
        and not MAY_BE_REFUSED.fullmatch(case.name)
    ]
    assert len(promised) > len(cases) / 2
    assert {n: outcomes[n].detail for n in promised if outcomes[n].verdict != "passed"} == {}


def test_the_docs_have_the_count(suite):
    title, _, outcomes = suite
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    row = f"| {title} | {counts['passed']} | {counts['refused']} | {counts['failed']} |"
    assert row in PAGE.splitlines()
