import sys

import pytest

from k2scale.errors import BadInputError, UnavailableError
from k2scale.probe.machine import find_gpu, require_device, this_machine
from k2scale.units import GIB, MIB
from k2scale.worker import nvidia


@pytest.mark.parametrize("text", ["gpu", "cuda:", "cuda:-1", "cuda:x", "cpu:0", "", "cuda:٣"])
def test_a_malformed_device_is_bad_input(text):
    with pytest.raises(BadInputError, match="cpu, cuda or cuda:N"):
        require_device(text)


def test_the_cpu_needs_no_driver():
    assert require_device(" CPU ") == "cpu"
    assert this_machine("cpu").gpu is None


def test_cuda_with_no_gpu_exits_with_3_and_one_line(cli):
    done = cli(
        "probe", "index-fsa", "--size", 1, "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert (done.status, done.stdout) == (3, "")
    (line,) = done.stderr.splitlines()
    assert "no GPU" in line
    assert "--device cpu" in line


def test_cuda_means_the_first_card(driver):
    assert require_device("cuda") == "cuda:0"
    assert require_device("cuda:01") == "cuda:1"
    assert nvidia.visible_gpus()[1] == nvidia.Gpu(
        "cuda:1", "Large Card", 80 * GIB, "8.5", "0000:01:00.0"
    )


def test_cards_are_numbered_as_cuda_visible_devices_says(driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert find_gpu("cuda:0").name == "Large Card"
    with pytest.raises(UnavailableError, match=r"DEVICES='1'\. Choose from: cuda:0 \(Large Card\)"):
        require_device("cuda:1")


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [("CUDA_VISIBLE_DEVICES", "", "CUDA_VISIBLE_DEVICES=''"), ("FAKE_BROKEN", "1", "error 803")],
)
def test_the_error_says_why_there_is_no_card(driver, monkeypatch, name, value, reason):
    monkeypatch.setenv(name, value)
    with pytest.raises(UnavailableError, match=reason):
        require_device("cuda")


@pytest.mark.parametrize(("age", "own"), [("FAKE_NEW", 5000 * MIB), ("FAKE_OLD", None)])
def test_usage_leaves_out_the_drivers_reserve_and_finds_this_process(driver, monkeypatch, age, own):
    for name, value in {age: "1", "FAKE_OWN_MIB": "5000", "FAKE_FOREIGN_MIB": "30"}.items():
        monkeypatch.setenv(name, value)
    assert nvidia.usage(nvidia.visible_gpus()[0]) == nvidia.Usage(5030 * MIB, own)


def test_without_pynvml_the_cards_are_listed_and_a_copy_can_be_borrowed(driver, monkeypatch):
    file = nvidia.pynvml_file()
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert (nvidia.usage(nvidia.visible_gpus()[0]), nvidia.driver_version()) == (None, None)
    nvidia.borrow_pynvml(file)
    assert sys.modules["pynvml"].__file__ == file
