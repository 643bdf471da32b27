import ctypes
import shutil
import subprocess
from pathlib import Path

import pynvml
import pytest

from k2scale.worker import nvidia


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    """A folder with a stand-in for NVIDIA's two libraries."""
    if not shutil.which("cc"):
        pytest.skip("the stand-in for NVIDIA's driver needs a C compiler")
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("fake_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")
    return folder


@pytest.fixture
def driver(driver_folder, monkeypatch):
    """Use the stand-in in this process."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvidia, "_CUDA_LIBRARY", str(driver_folder / "libcuda.so.1"))
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(driver_folder / "libnvidia-ml.so.1"))


@pytest.fixture
def driver_env(driver_folder):
    """The variables that make a command use the stand-in."""
    return {"LD_LIBRARY_PATH": driver_folder, "CUDA_VISIBLE_DEVICES": "0,1"}


@pytest.fixture(scope="session")
def gvisor_env(driver_folder):
    """The variable that hides from a command what gVisor's /proc lacks."""
    source, library = Path(__file__).with_name("fake_gvisor.c"), driver_folder / "gvisor.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_PRELOAD": library}
