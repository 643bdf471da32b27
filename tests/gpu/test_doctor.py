import sys

from k2scale.units import GIB, MIB

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def outcomes(report):
    return {trial["workload"]: trial["outcome"] for trial in report["trials"]}


def test_with_no_gpu_it_shows_the_budget_and_installs_nothing(cli, tmp_path):
    done = cli("doctor", env={**NO_GPU, "K2SCALE_CACHE": tmp_path / "cache"})
    assert done.status == 0
    assert "budget" in done.stdout
    assert "GPU        none: " in done.stdout
    assert not (tmp_path / "cache" / "builds").exists()


def test_asking_for_a_gpu_that_is_not_there_exits_with_3(cli):
    assert cli("doctor", "--device", "cuda", env=NO_GPU).status == 3


def test_it_lists_the_cached_builds(cli, newest_k2):
    (report,) = cli("doctor", "--json", env=NO_GPU).json
    assert newest_k2.info.version in report["cached_k2"]
    assert 0 < report["budget_bytes"] <= report["machine"]["memory_bytes"]


def test_it_tries_a_named_build_on_the_cpu_when_there_is_no_card(cli):
    (report,) = cli("doctor", "--python", sys.executable, "--json", env=NO_GPU).json
    assert outcomes(report) == {
        "index-ragged": "unsupported",
        "torch-index": "unsupported",
        "cupy-spgemm": "ok",
    }


def test_it_shows_each_card_and_why_a_build_cannot_run_on_it(cli, driver_env):
    env = {**driver_env, "FAKE_FOREIGN_MIB": 700}
    (report,) = cli("doctor", "--python", sys.executable, "--json", env=env).json
    assert (report["driver"], report["cuda"]) == ("550.1", "12.4")
    assert report["cards"][0] == {
        "device": "cuda:0",
        "name": "Small Card",
        "capability": "7.5",
        "total_bytes": 16 * GIB,
        "used_bytes": 700 * MIB,
    }
    assert set(outcomes(report).values()) == {"unsupported"}
    assert "needs CuPy" in report["trials"][-1]["reason"]
