import subprocess
import sys

import pytest

# In a process of its own, as the test runner's threads would rule out the fork.
SCRIPT = """
import os
from k2scale.report.alongside import alongside
parent = os.getpid()
def make():
    {body}
with alongside(make) as result:
    print(result())
"""


@pytest.mark.parametrize(
    ("body", "printed"),
    [
        ("return os.getpid() == parent", "False"),
        ("return os.getpid() == parent or os.kill(os.getpid(), 9)", "True"),
        ("return os.getpid() == parent or 1 / 0", "True"),
    ],
)
def test_the_work_is_done_in_a_fork_or_else_by_the_caller(body, printed):
    command = [sys.executable, "-c", SCRIPT.format(body=body)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr) == (printed, "")
