import pytest
from toy_repo import ToyRepo
from toy_workloads import write_workload


@pytest.fixture(scope="session")
def toy_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def repo(tmp_path, toy_cache, monkeypatch):
    monkeypatch.setenv("K2SCALE_CACHE", str(toy_cache))
    return ToyRepo(tmp_path / "repo")


@pytest.fixture
def workload(tmp_path):
    """Overflows from the toy library's LIMIT on."""
    body = """
    import toylib

    def run(size):
        if size >= toylib.LIMIT:
            raise OverflowError("the index does not fit in int32")
    """
    return write_workload(tmp_path, body)
