"""Facts that k2's wheels do not declare, and the repairs that some need to be imported."""

from __future__ import annotations

import functools
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from k2scale.builds.cache import recall, remember
from k2scale.builds.env import installed
from k2scale.builds.env.installed import Origin
from k2scale.builds.index.settings import as_url
from k2scale.errors import UnavailableError

KNOWN_WHEELS = Path(__file__).with_name("k2_wheels.json")
NO_TORCH = "does not say which torch it was built against (name one with --needs torch==X)"
LINK_THE_DRIVER = ("0.3.0", "0.3.1.dev20210121")
"""The wheels that need libcuda.so.1 even to be imported."""
OPTIONAL_COMPANIONS = ("scipy", "kaldifst", "memray")
"""What some workloads and `profile` need beside k2 and numpy."""

_WHEEL_PAGES = "https://k2-fsa.github.io/k2"
_PRETEND_CUDA = Path(__file__).with_name("scripts") / "pretend_cuda.py"


def nightly_page(device: str) -> str:
    """The address of k2's own list of wheels for `cpu` or `cuda:N`."""
    folder = os.environ.get("K2SCALE_WHEEL_PAGES") or _WHEEL_PAGES
    return f"{as_url(folder).rstrip('/')}/{device.partition(':')[0]}.html"


def known_origin(identity: str) -> Origin | None:
    """The origin of a wheel that k2scale ships a note on, or that was provisioned here."""
    fields = _shipped().get(identity) or recall("origin", identity)
    return Origin(**{k: v for k, v in fields.items() if k != "file"}) if fields else None


def learn_origin(identity: str, origin: Origin) -> None:
    remember("origin", identity, asdict(origin))


@functools.cache
def _shipped() -> dict[str, dict[str, str | None]]:
    return dict(json.loads(KNOWN_WHEELS.read_bytes()))


def pin_torch(requirements: Sequence[Requirement], built_against: str | None) -> list[Requirement]:
    """k2 loads only with the torch that it was built against, which early wheels leave open."""
    if torch_pin(requirements):
        return list(requirements)
    if built_against is None:
        raise UnavailableError(f"This k2 wheel {NO_TORCH}.")
    others = [requirement for requirement in requirements if str(requirement) != "torch"]
    return [*others, Requirement(f"torch=={built_against}")]


def torch_pin(requirements: Sequence[Requirement]) -> Version | None:
    pins = [
        Version(specifier.version.removesuffix(".*"))
        for requirement in requirements
        if requirement.name == "torch"
        for specifier in requirement.specifier
        if specifier.operator == "=="
    ]
    return pins[0] if pins else None


def numpy_for(torch: Version | None) -> Requirement:
    """The numpy that this torch, and the k2 of its time, can use."""
    if torch is None or torch >= Version("2.3"):
        return Requirement("numpy")
    return Requirement("numpy<2" if torch.major >= 2 else "numpy<1.24")


def repair(sites: Sequence[Path], origin: Origin) -> list[str]:
    """Repair the k2 in the first of `sites`, and return a note on each thing done."""
    notes = [_restore_torch_version(sites[0], origin), _reconcile_cuda_versions(sites)]
    return [note for note in notes if note]


def _restore_torch_version(site: Path, origin: Origin) -> str | None:
    module, package = site / "k2" / "torch_version.py", site / "k2" / "__init__.py"
    if module.exists() or not package.exists() or b".torch_version " not in package.read_bytes():
        return None
    module.write_text(
        f'k2_torch_version = "{origin.torch}"\nk2_torch_cuda_version = "{origin.cuda or ""}"\n'
    )
    return "k2/torch_version.py, which the wheel lacks, was written from its compiled module."


def _reconcile_cuda_versions(sites: Sequence[Path]) -> str | None:
    demanded, actual = installed.cuda_that_k2_demands(sites[0]), installed.torch_cuda(sites)
    if not demanded or actual in (None, demanded):
        return None
    shutil.copyfile(_PRETEND_CUDA, sites[0] / "_k2scale_cuda.py")
    hook = f"import _k2scale_cuda; _k2scale_cuda.install({demanded!r})\n"
    (sites[0] / "k2scale-cuda.pth").write_text(hook)
    return (
        f"torch.version.cuda is set to {demanded!r} before k2 is imported, "
        f"since k2 refuses this torch, which was built for CUDA {actual}."
    )
