"""asv's `cuda` benchmarks in an existing environment, over the stand-ins."""

import venv

from asv_process import Asv
from gpu.test_card import FILL

from k2scale.records import Probe
from k2scale.records.store import Store
from k2scale.units import MIB


def test_an_environment_with_nothing_but_the_library_is_measured_on_the_card(driver_env, tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    (site,) = tmp_path.glob("own/lib/python*/site-packages")
    (site / "toylib-1.0.dist-info").mkdir()
    (site / "toylib-1.0.dist-info/METADATA").write_text("Name: toylib\nVersion: 1.0\n")
    (tmp_path / "fill.py").write_text(FILL)
    suite = {"workloads": [{"workload": "fill.py", "sizes": [200]}]}
    asv = Asv(tmp_path, tmp_path / "cache", project="toylib", k2scale=suite)
    asv.env.update(driver_env)

    asv("run", "-E", "existing:own/bin/python", "--quick", "--bench", "cuda.*(time|memory)")

    assert asv.results("") == {
        "cuda.fill.time_operation": [0.2],
        "cuda.fill.track_peak_memory": [200 * MIB],
    }
    probes = Store(tmp_path / "results").read(Probe)
    assert all(probe.gpu["process_bytes"] for probe in probes), "NVML was not asked"
