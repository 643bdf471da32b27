import shutil
import tempfile
from pathlib import Path

import pytest
from slurm_cluster import Cluster, obstacle


@pytest.fixture(scope="session")
def cluster():
    if reason := obstacle():
        pytest.skip(reason)
    # Not pytest's folder: a socket's path may have 107 bytes at most.
    folder = Path(tempfile.mkdtemp(prefix="k2scale-slurm-"))
    started = Cluster(folder)
    try:
        started.start()
        yield started
    finally:
        started.stop()
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    yield cluster
    cluster.cancel_all()
