"""What a class in benchmarks/ shows is what its workload runs."""

import ast
import doctest
import json
import os
import subprocess
from pathlib import Path

import pytest
from asv_process import CHECKOUT


def read_case(node):
    fields = {}
    exec(compile(ast.Module(node.body, []), node.name, "exec"), fields)
    examples = doctest.DocTestParser().get_examples(ast.get_docstring(node))
    return {
        "workload": fields["workload"],
        "size": fields["sizes"][0],
        "options": fields.get("options", {}),
        "code": "".join(example.source for example in examples),
    }


CASES = {
    node.name: read_case(node)
    for path in sorted((CHECKOUT / "benchmarks").glob("*.py"))
    for node in ast.parse(path.read_text()).body
    if isinstance(node, ast.ClassDef)
}
UNTRUE = {
    "compose_hlg": 'k2.compose(H, LG, inner_labels="phones")',
    "connect": "k2.connect(k2.arc_sort(inputs))",
    "index_ragged": "source.index(indexes, axis=0, need_value_indexes=True)[0]",
}


def run_in(build, cases):
    done = subprocess.run(
        [build.python, Path(__file__).with_name("shown_calls.py")],
        input=json.dumps(cases),
        env={**os.environ, **build.env, "PYTHONPATH": str(CHECKOUT / "harness")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def calls(newest_k2, plain_build):
    cases = {**CASES, **{f"untrue {n}": {**CASES[n], "code": code} for n, code in UNTRUE.items()}}
    # k2's build has no scipy.
    sparse = {"cupy_spgemm": cases.pop("cupy_spgemm")}
    return {**run_in(newest_k2, cases), **run_in(plain_build, sparse)}


@pytest.mark.parametrize("name", CASES)
def test_a_class_shows_the_calls_that_its_workload_makes(calls, name):
    assert calls[name]["shown"] == calls[name]["made"]


def test_every_built_in_workload_has_a_class():
    files = (CHECKOUT / "harness/k2scale/workloads").glob("[a-z]*.py")
    workloads = {file.stem.replace("_", "-") for file in files}
    assert workloads == {case["workload"] for case in CASES.values()}


@pytest.mark.parametrize("name", UNTRUE)
def test_another_argument_or_a_further_call_is_noticed(calls, name):
    assert calls[f"untrue {name}"]["shown"] != calls[f"untrue {name}"]["made"]
