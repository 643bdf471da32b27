import zipfile

import pytest

from k2scale.builds import k2_quirks
from k2scale.builds.env import installed
from k2scale.builds.env.layers import site_of
from k2scale.builds.env.runtimes import cupy_for
from k2scale.builds.index.files import File
from k2scale.builds.index.wheels import choose_wheel
from k2scale.builds.select import open_history
from k2scale.builds.sources import Sources
from k2scale.progress import Progress


@pytest.mark.parametrize(("fixture", "torch"), [("newest_k2", "1.13.1"), ("oldest_k2", "1.7.1")])
def test_a_published_build_runs_and_is_what_its_record_says(request, evaluate, fixture, torch):
    build = request.getfixturevalue(fixture)
    modules = "torch, k2, _k2, scipy, kaldifst, memray"
    printed = evaluate(build, modules, "_k2.version.git_sha1, k2.linear_fsa([7]).labels.tolist()")
    assert printed == f"{build.info.commit} [7, -1]"
    assert build.info.torch == torch
    extension = installed.find_extension(site_of(build.python.parent.parent))
    assert k2_quirks.known_origin(build.info.wheel_sha256) == installed.read_origin(extension)


def test_commits_are_known_before_any_wheel_is_downloaded(cache):
    history = open_history(Sources(), Progress())
    assert history.find("ddf57ebb").revision.version == "0.3.3.dev20210425"
    line = history.between("0.3.3.dev20210409", "1.23.4")
    assert all(
        candidate.revision.commit and candidate.revision.date
        for candidate in line
        if not candidate.problem
    )
    assert "macosx" in history.find("1.20").problem
    assert not (cache / "builds").exists()


def test_an_own_python_reports_the_commit_of_its_k2(newest_k2, cache, select):
    info = select(pythons=(str(newest_k2.python),)).info
    assert (info.label, info.commit) == (newest_k2.info.label, newest_k2.info.commit)


@pytest.mark.parametrize(
    ("python", "tag"), [(None, "py3.8"), ("3.9", "py39"), ("3.10", "py31"), ("3.11", None)]
)
def test_k2s_false_tags_mean_one_python(python, tag):
    files = [File(f"file:///k2-1.22-{tag}-none-any.whl") for tag in ("py39", "py31", "py3.8")]
    wheel = choose_wheel("k2", files, python)
    assert (wheel and wheel.file.name.split("-")[2]) == tag


@pytest.mark.parametrize(
    ("cuda", "cupy"),
    [("10.2", "cuda102"), ("11.1", "cuda111"), ("11.7", "cuda11x"), ("12.4", "cuda12x")],
)
def test_cupy_matches_the_cuda_version(cuda, cupy):
    assert cupy_for(cuda).name == f"cupy-{cupy}"


def add_files(wheel, files):
    with zipfile.ZipFile(wheel, "a") as archive:
        for path, text in files.items():
            archive.writestr(path, text)


def test_a_build_for_the_gpu_gets_cupy_and_its_libraries(index, select, evaluate):
    files = {
        "torch/version.py": "cuda: str = '12.4'",
        "nvidia/cublas/lib/libcublas.so.12": "",
        "nvidia/cuda_runtime/lib/libcudart.so.12": "",
        "nvidia/cuda_runtime/include/cuda_runtime.h": "",
    }
    add_files(index.publish("torch", "2.5.1"), files)
    for name in ("numpy", "cupy_cuda12x", "nvidia_ml_py"):
        index.publish(name)
    build = select("torch", device="cuda:0")
    assert evaluate(build, "cupy_cuda12x, numpy", "numpy.__version__") == "1.0"
    assert "nvidia/cublas/lib" in build.env["LD_LIBRARY_PATH"]
    assert build.env["CUDA_PATH"].endswith("site-packages/nvidia/cuda_runtime")
    assert build.info.key != select("torch").info.key


def test_a_k2_that_lacks_a_file_and_refuses_its_torch_is_mended(index, select, evaluate):
    torch = {"torch/__init__.py": "from . import version", "torch/version.py": "cuda = '10.2'"}
    add_files(index.publish("torch", "1.7.1"), torch)
    index.publish("numpy")
    commit = "ab" * 20
    k2 = {
        "k2/__init__.py": "import torch\nfrom .torch_version import k2_torch_cuda_version\n"
        "assert torch.version.cuda == k2_torch_cuda_version",
        "_k2.toy.so": f"\0git_sha1\0{commit}\0001.7.1+cu101\0",
    }
    add_files(index.publish("k2", "1.19", requires=["torch"]), k2)
    assert open_history(Sources(), Progress()).find("1.19").revision.commit is None
    build = select(k2=("1.19",))
    assert evaluate(build, "sys", "'torch' in sys.modules") == "False"
    assert evaluate(build, "k2", "k2.torch.version.cuda") == "10.1"
    assert any("torch.version.cuda" in note for note in build.info.notes)
    assert open_history(Sources(), Progress()).find("1.19").revision.commit == commit


def test_a_commit_that_the_compiler_cut_up_is_asked_of_k2(newest_k2):
    asked = installed.with_commit(installed.Origin(), newest_k2.python, newest_k2.env)
    assert (asked.commit, asked.commit_date) == (newest_k2.info.commit, "2023-01-30")
