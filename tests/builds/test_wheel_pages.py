"""Choosing among wheels on local pages in the shape of k2's own."""

import pytest
from packaging.version import Version
from toy_repo import make_wheel

from k2scale.builds.env.installed import Origin
from k2scale.builds.index.flavours import TargetGpu
from k2scale.builds.index.releases import Catalog
from k2scale.builds.select import open_history, select_candidates
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError
from k2scale.progress import Progress

OLD, MIDDLE, NEW = "1.24.3.dev20230508", "1.24.4.dev20240223", "1.24.4.dev20250714"


@pytest.fixture
def page(index):
    """Adds wheels to the page of their device."""

    def add(days, flavours, pythons=("38", "310")):
        for version in (f"{day}+{flavour}" for day in days for flavour in flavours):
            path = "/k2/cuda.html" if "+cuda" in version else "/k2/cpu.html"
            for name in (f"k2-{version}-cp{n}-cp{n}-linux_x86_64.whl" for n in pythons):
                link = f'<a href="{index.url}/files/{name}">{name}</a><br/>\n'
                index.pages[path] = index.pages.get(path, "") + link

    return add


@pytest.fixture
def indexed(index, monkeypatch):
    """The index's last k2, for torch 1.13.1 and CUDA 11.7."""
    index.publish("k2", "1.23.4", "2023-01-30T00:00:00Z", tag="py38-none-any")
    origin = Origin("ab" * 20, "2023-01-30", "1.13.1", "11.7")
    monkeypatch.setattr(
        "k2scale.builds.k2_quirks.known_origin", lambda key: None if "/" in key else origin
    )


@pytest.fixture
def card(index, monkeypatch):
    """It comes with the torch that PyPI has for each of `CUDA`."""
    for torch, cuda in {"2.0.1": "11.7.99", "2.6.0": "12.4.127", "2.7.1": "12.6.77"}.items():
        index.publish("torch", torch, requires=[f"nvidia-cuda-runtime-cu{cuda[:2]} (=={cuda})"])

    def insert(capability, driver):
        found = TargetGpu("card", Version(capability), Version(driver))
        monkeypatch.setattr(TargetGpu, "of", lambda device: found)

    return insert


def history(**flags):
    return open_history(Sources(nightly=True, **flags), Progress())


def chosen(**flags):
    (candidate,) = select_candidates(Sources(**{"nightly": True, **flags}), Progress())
    return candidate


def versions(candidates):
    return [candidate.revision.version for candidate in candidates if not candidate.problem]


def test_only_nightly_contacts_the_page_and_the_default_says_its_age(index, indexed, page):
    page([NEW], ["cpu.torch2.7.1"])
    notes = []
    progress = Progress()
    progress.note = notes.append
    assert versions(select_candidates(Sources(), progress)) == ["1.23.4"]
    assert not [path for path in index.requests if path.startswith("/k2/")]
    assert versions(select_candidates(Sources(nightly=True), progress)) == [f"{NEW}+cpu.torch2.7.1"]
    select_candidates(Sources(k2=("1.23.4",)), progress)
    (note,) = notes
    assert "January 2023" in note
    assert "--nightly" in note


def test_a_page_that_is_down_is_no_reason_to_take_an_old_build(index, indexed):
    with pytest.raises(UnavailableError, match=r"cpu\.html.*404"):
        chosen()


def test_the_flag_installs_from_the_page(index, cli):
    wheel = make_wheel(index.folder, "k2", f"{NEW}+cpu.torch2.7.1")
    index.pages["/k2/cpu.html"] = f'<a href="{index.url}/files/{wheel.name}">k2</a>'
    done = cli("exec", "--nightly", "--", "python", "-c", "import k2; print(k2.__version__)")
    assert done.stdout == f"{NEW}+cpu.torch2.7.1\n"
    assert [row["date"] for row in cli("versions", "--nightly", "--json").json] == ["2025-07-14"]


def test_a_flavour_for_a_torch_nightly_is_not_installable(page):
    page([NEW], ["cpu.torch2.6.0", "cpu.torch2.7.0.dev20250304"])
    assert chosen(k2=(NEW,)).revision.version == f"{NEW}+cpu.torch2.6.0"
    assert "nightly" in chosen(k2=(f"{NEW}+cpu.torch2.7.0.dev20250304",)).problem


def test_a_bisection_walks_a_flavour_that_both_ends_have(page):
    page([OLD], ["cpu.torch1.9.0", "cpu.torch2.0.0"])
    page([OLD, MIDDLE, NEW], ["cpu.torch1.13.1"])
    page([NEW], ["cpu.torch2.0.0", "cpu.torch2.7.1"])
    line = [f"{day}+cpu.torch1.13.1" for day in (OLD, MIDDLE, NEW)]
    releases = history()
    assert versions(releases.ends(NEW, OLD)) == [line[2], line[0]]
    assert versions(releases.between(*releases.ends(NEW, OLD))) == line
    assert len(releases.between(f"{OLD}+cpu.torch2.0.0", NEW)) == 2
    with pytest.raises(BadInputError, match="different torch"):
        releases.between(line[0], f"{NEW}+cpu.torch2.7.1")


def test_a_line_from_the_index_keeps_its_torch_as_long_as_it_can(indexed, page):
    page([OLD, MIDDLE], ["cpu.torch1.13.1", "cpu.torch2.0.0"])
    page([NEW], ["cpu.torch2.7.1"])
    line = ["1.23.4", f"{OLD}+cpu.torch1.13.1", f"{MIDDLE}+cpu.torch1.13.1"]
    assert versions(history().between("1.23.4", MIDDLE)) == line
    assert versions(history().between("1.23.4", NEW)) == [*line, f"{NEW}+cpu.torch2.7.1"]
    assert versions(history().candidates) == [*line, f"{NEW}+cpu.torch2.7.1"]


def test_a_newer_torch_does_not_move_the_history(page):
    page([OLD, MIDDLE], ["cpu.torch2.0.1", "cpu.torch2.5.1"])
    before = versions(history().candidates)
    page([NEW], ["cpu.torch2.5.1", "cpu.torch2.7.1"])
    assert versions(history().candidates) == [*before, f"{NEW}+cpu.torch2.5.1"]


def test_a_line_stays_on_one_python(page):
    page([OLD, NEW], ["cpu.torch2.2.1"], ["38", "310", "312"])
    page([MIDDLE], ["cpu.torch2.2.1"], ["312"])
    page(["1.24.4.dev20241029"], ["cpu.torch2.2.1"], ["39"])
    line = history().between(OLD, NEW)
    assert versions(line) == [f"{day}+cpu.torch2.2.1" for day in (OLD, MIDDLE, NEW)]
    assert "no wheel for Python 3.12" in line[2].problem


def test_needs_choose_the_torch_or_are_refused(indexed, page):
    page([OLD, NEW], ["cpu.torch2.0.1", "cpu.torch2.7.1"])
    assert chosen(needs=("torch<2.5",)).revision.version == f"{NEW}+cpu.torch2.0.1"
    with pytest.raises(BadInputError, match=r"torch 1\.13\.1, 2\.0\.1, 2\.7\.1"):
        chosen(needs=("torch==2.11.0",))
    with pytest.raises(BadInputError, match="built for --needs"):
        history(needs=("torch==2.11.0",)).between(OLD, NEW)


def test_rocm_is_a_flavour_and_any_python_is_seen(page):
    page([OLD, NEW], ["rocm7.2.torch2.13.0", "cpu.torch2.12.0"], ["315"])
    assert chosen().revision.version == f"{NEW}+cpu.torch2.12.0"
    rocm = [f"{day}+rocm7.2.torch2.13.0" for day in (OLD, NEW)]
    assert versions(history().between(rocm[0], NEW)) == rocm
    catalog = Catalog.read(Sources(nightly=True), "k2", max_age=0)
    assert {release.wheel.python for release in catalog.releases} == {"3.15"}


CUDA = [
    *("cuda11.7.torch2.0.1", "cuda11.8.torch2.0.1", "cuda12.4.torch2.6.0", "cuda12.6.torch2.6.0"),
    *("cuda11.8.torch2.7.1", "cuda12.6.torch2.7.1", "cuda12.8.torch2.7.1"),
]


@pytest.mark.parametrize(
    ("capability", "driver", "needs", "flavour"),
    [
        ("9.0", "13.0", (), "cuda12.6.torch2.7.1"),
        ("9.0", "12.4", (), "cuda12.4.torch2.6.0"),
        ("9.0", "12.2", (), "cuda12.6.torch2.7.1"),
        ("8.0", "11.8", (), "cuda11.7.torch2.0.1"),
        ("9.0", "11.8", ("torch==2.7.1+cu118",), "cuda11.8.torch2.7.1"),
    ],
)
def test_a_flavour_matches_the_card_the_driver_and_torch(
    page, card, capability, driver, needs, flavour
):
    page([NEW], CUDA)
    card(capability, driver)
    assert versions([chosen(device="cuda:0", needs=needs)]) == [f"{NEW}+{flavour}"]


@pytest.mark.parametrize(
    ("capability", "flags", "advice"),
    [
        ("9.0", {"nightly": False}, r"no kernels.*9\.0.*--nightly.*CUDA 12\.8"),
        ("9.0", {"k2": ("1.23.4",)}, rf"--k2 {NEW}\+cuda12\.6\.torch2\.7\.1 would run"),
        ("12.0", {}, r"--needs torch==2\.7\.1\+cu128 would run"),
    ],
)
def test_a_build_that_the_card_cannot_run_is_refused_before_any_download(
    index, indexed, page, card, capability, flags, advice
):
    page([NEW], CUDA)
    card(capability, "12.8")
    with pytest.raises(UnavailableError, match=advice):
        chosen(device="cuda:0", **flags).provision(Progress())
    assert index.downloads == []


@pytest.mark.parametrize(
    ("torch", "cuda", "runs"),
    [
        ("2.7.1+cu126", "12.6", True),
        ("2.7.1+cu128", "12.8", False),
        ("2.8.0", "12.8", True),
        ("2.10.0+cu128", "12.8", True),
        ("2.11.0+cu128", "12.8", False),
        ("2.11.0+cu126", "12.6", True),
        ("2.11.0", "13.0", False),
    ],
)
def test_the_kernels_for_a_v100_depend_on_torch_as_well_as_cuda(
    index, page, card, torch, cuda, runs
):
    page([NEW], [f"cuda{cuda}.torch{Version(torch).public}"])
    index.publish("torch", torch, requires=[f"nvidia-cuda-runtime=={cuda}.1"])
    card("7.0", "13.0")
    pin = (f"torch=={torch}",)
    for flags in ({"needs": pin}, {"requirements": pin, "nightly": False}):
        problem = chosen(device="cuda:0", **flags).problem
        assert problem is None if runs else "no kernels" in problem


@pytest.mark.parametrize("serves", [{"metadata"}, {"ranges"}, set()], ids=str)
def test_the_cuda_of_a_torch_is_read_from_its_wheel(index, page, card, serves):
    page([NEW], ["cuda13.0.torch2.14.0", *(f"cuda13.{minor}.torch2.15.0" for minor in (0, 2, 4))])
    for torch, cuda in {"2.14.0": "13.0.2", "2.15.0": "13.2.1"}.items():
        toolkit = f'cuda-toolkit[cublas,cudart]=={cuda}; platform_system == "Linux"'
        index.publish("torch", torch, requires=["cuda-bindings>=12.9", toolkit])
    index.serves = serves
    card("9.0", "13.4")
    assert versions([chosen(device="cuda:0")]) == [f"{NEW}+cuda13.2.torch2.15.0"]
    assert bool(index.downloads) == ("metadata" not in serves)


def test_a_build_for_the_cpu_asks_nothing_about_torch(index, page):
    page([NEW], ["cpu.torch2.6.0", "cpu.torch2.7.1"])
    assert versions([chosen()]) == [f"{NEW}+cpu.torch2.7.1"]
    assert not [path for path in index.requests if "torch" in path]


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_flavour_is_not_paired_with_a_torch_of_another_abi(index, page, card, device):
    page([NEW], CUDA)
    card("9.0", "13.0")
    links = (f"{index.url}/k2/cuda.html",)
    flags = {"nightly": False, "find_links": links, "device": device}
    version = f"{NEW}+cuda12.6.torch2.6.0"
    with pytest.raises(UnavailableError, match=r"C\+\+ ABI \(give --needs torch==2.6.0\+cu126"):
        chosen(k2=(version,), **flags).provision(Progress())
    assert index.downloads == []
    assert versions([chosen(needs=("torch==2.6.0+cu126",), **flags)]) == [version]
    # Here the CUDA differs from that of PyPI's torch too, but the ABI does not.
    assert chosen(k2=(f"{NEW}+cuda12.8.torch2.7.1",), **flags).problem is None


def test_a_build_without_cuda_is_refused_for_a_card(index, page):
    page([NEW], ["cpu.torch2.7.1"])
    links = (f"{index.url}/k2/cpu.html",)
    assert "without CUDA" in chosen(nightly=False, find_links=links, device="cuda:0").problem


def test_a_newer_cuda_wheel_serves_the_cpu_too(index, indexed, page):
    page([NEW], ["cuda12.6.torch2.7.1"])
    links = (f"{index.url}/k2/cuda.html",)
    assert versions([chosen(nightly=False, find_links=links)]) == [f"{NEW}+cuda12.6.torch2.7.1"]
