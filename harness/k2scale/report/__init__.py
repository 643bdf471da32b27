"""A page, its plots and its exports, built from a store alone."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from k2scale.atlas import ATLAS
from k2scale.atomic import write_atomically
from k2scale.errors import BadInputError, create_folder
from k2scale.findings.cards import card_probes
from k2scale.findings.results import group_records
from k2scale.records import Record
from k2scale.records.store import Store, existing_store
from k2scale.report.bugs import WORKLOAD_FILE
from k2scale.report.exports import export_json, export_tables
from k2scale.report.page import choose_contents, render_html, render_markdown

_MANIFEST = ".k2scale-report"
_OWN_NAME = re.compile(r"(plots/)?\w[\w.-]*")
_SCRIPT_OF = re.compile(r"^# k2scale's workload: (.*)", re.MULTILINE)

_log = logging.getLogger(__name__)


def write_report(store: Store | None, out: Path, *, png: bool = False, atlas: bool = False) -> Path:
    """Write `out/index.html` with its exports and plots, SVG unless `png`, and return its path."""
    stores = [*filter(None, (existing_store(ATLAS) if atlas else None, store))]
    records = {record.id: record for source in stores for record in source.records()}
    results = group_records(records.values(), [] if atlas else _known_of(records.values()))
    _prepare_folder(out)
    contents = choose_contents(results, _read_scripts(stores), png)
    suffix = "png" if png else "svg"
    exports = {
        **render_markdown(contents, suffix),
        **export_json(contents),
        **export_tables(results),
    }
    files = {
        **{f"plots/{plot.name}.{suffix}": plot.png or plot.svg for plot in contents.plots},
        **exports,
        "index.html": render_html(contents, list(exports), suffix),
    }
    _replace_report(out, files)
    return out / "index.html"


def _known_of(records: Iterable[Record]) -> list[Record]:
    """What the atlas has on each commit that failed on a card."""
    failed = (probe for probe in card_probes(records) if probe.outcome.is_fault)
    commits = sorted(filter(None, {probe.conditions.build.commit for probe in failed}))
    return [record for commit in commits for record in Store(ATLAS).records(commit)]


def _read_scripts(stores: Iterable[Store]) -> dict[str, str]:
    """By the workload whose failure each one shows. A file that names none may be a workload."""
    scripts = {}
    for path in (p for store in stores for p in sorted(store.root.glob("**/reproducers/*.py"))):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        found = _SCRIPT_OF.search(text)
        scripts[found[1].strip() if found else f"{WORKLOAD_FILE}{path.name}"] = text
    return scripts


def _prepare_folder(out: Path) -> None:
    for folder in (out, out / "plots"):
        if folder.exists() and not folder.is_dir():
            raise BadInputError(f"{folder} is a file. Move it, or give --out another folder.")
    create_folder(out, "--out")


def _replace_report(out: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, and remove those that only the earlier report had."""
    earlier = _read_manifest(out)
    for name in files.keys() - earlier:
        _move_aside(out / name)
    # Listed before they are written, so that a run that is cut short leaves no strays.
    _write_manifest(out, earlier | files.keys())
    for name, content in files.items():
        write_atomically(out / name, content)
    for name in earlier - files.keys():
        (out / name).unlink(missing_ok=True)
    _write_manifest(out, set(files))


def _read_manifest(out: Path) -> set[str]:
    path = out / _MANIFEST
    names = path.read_text(errors="replace").splitlines() if path.exists() else []
    return {name for name in names if _OWN_NAME.fullmatch(name) and not (out / name).is_dir()}


def _write_manifest(out: Path, names: set[str]) -> None:
    write_atomically(out / _MANIFEST, "".join(f"{name}\n" for name in sorted(names)).encode())


def _move_aside(path: Path) -> None:
    if path.exists() or path.is_symlink():
        choices = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
        kept = path.rename(next(choice for choice in choices if not choice.exists()))
        _log.warning("%s was not part of a report. It is kept as %s", path, kept.name)
