"""What some published k2 wheels need done before they import."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from k2scale.builds import installed
from k2scale.builds.k2_wheel import Origin

_PRETEND_CUDA = Path(__file__).with_name("scripts") / "pretend_cuda.py"


def repair(sites: Sequence[Path], origin: Origin) -> list[str]:
    """Mend the k2 in the first of `sites`, and return a note on each thing done."""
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
