"""k2scale's own bare clone of --repo. The user's repository is only ever read."""

from __future__ import annotations

import logging
import re
import shutil
from pathlib import Path

from k2scale.builds.cache import CacheEntry, CacheSection, Manifest
from k2scale.builds.process import redact, run_logged, run_quietly
from k2scale.errors import BadInputError, UnavailableError, unknown
from k2scale.progress import Progress

_REFS = [f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags", "remotes")]
_REMOTE = re.compile(r"\w[\w+.-]*://|[\w.@-]+:")
_log = logging.getLogger(__name__)


class GitError(UnavailableError):
    pass


def _git(folder: Path, *arguments: str) -> str:
    settings = "-c", "gc.auto=0", "-c", "maintenance.auto=false"
    done = run_quietly(["git", "-C", folder, *settings, *arguments])
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"git {arguments[0]} failed"]
        raise GitError(redact(next((line for line in lines if "fatal:" in line), lines[-1])))
    return done.stdout.strip()


class Clone:
    """Opening it fetches what is new."""

    def __init__(self, repo: str, progress: Progress) -> None:
        if shutil.which("git") is None:
            raise UnavailableError("--repo needs git, which is not on PATH. Install it.")
        path = Path(repo).expanduser()
        self._local = path.resolve() if path.exists() else None
        if not self._local and not _REMOTE.match(repo):
            raise BadInputError(f"--repo {repo!r} does not exist. Give a repository's path or URL.")
        self.source = str(self._local or repo)
        self.name = Path(self.source.removesuffix("/.git")).name.removesuffix(".git")
        self._entry = CacheEntry.named(CacheSection.REPO, self.name, self.source)
        self._folder = self._entry.path / "git"
        self._progress = progress
        progress.doing(f"Fetching {redact(self.source)}")
        known = self._entry.use()
        try:
            if known:
                with self._entry.changing(progress):
                    self._update()
            else:
                self._entry.obtain(self._create, progress)
        except GitError as error:
            message = f"Cannot fetch --repo {redact(repo)}: {error}"
            if self._local:
                raise BadInputError(f"{message}. Give the top folder of a repository.") from error
            if not known:
                raise UnavailableError(message) from error
            _log.warning("%s Using the commits fetched before.", message)

    def git(self, *arguments: str) -> str:
        return _git(self._folder, "--git-dir=.", *arguments)

    def _create(self) -> Manifest:
        _git(self._entry.path, "init", "--quiet", "--bare", self._folder.name)
        self._update()
        return Manifest()

    def _update(self) -> None:
        # We hold the entry's lock, so any of git's own was left by a process that was killed.
        for stale in (*self._folder.glob("*.lock"), *self._folder.glob("refs/**/*.lock")):
            stale.unlink()
        self._fetch(*_REFS)
        if head := self._fetch_one("HEAD"):
            self.git("update-ref", "--no-deref", "HEAD", head)

    def _fetch(self, *refs: str) -> None:
        options = ("--quiet", "--prune", "--update-shallow", "--update-head-ok")
        self.git("fetch", *options, "--", self.source, *refs)

    def _fetch_one(self, ref: str) -> str | None:
        try:
            self._fetch(ref)
        except GitError:
            return None
        return _commit(self._folder, "FETCH_HEAD")

    def resolve(self, revision: str, kind: str = "revision") -> str:
        """The full hash of anything that git takes as a revision."""
        commit = _commit(self._folder, revision)
        if commit is None:
            # A reflog entry, a stash or a pull request: nothing that the branches bring along.
            ref = _commit(self._local, revision) if self._local else revision
            if ref and re.fullmatch(r"\w[\w./-]*", ref):
                with self._entry.changing(self._progress):
                    commit = self._fetch_one(ref)
        if commit is None:
            names = self.git("for-each-ref", "--format=%(refname:short)").split()
            if not names:
                raise BadInputError(f"--repo {redact(self.source)} has no commits yet.")
            raise unknown(kind, revision, names)
        return commit

    def check_out(self, commit: str, folder: Path, log: Path) -> None:
        """A whole repository, not an export, since build scripts often ask git for the version."""
        failure = f"Cannot check out {commit[:8]}"
        clone = ["git", "clone", "--quiet", "--shared", "--no-checkout"]
        run_logged([*clone, self._folder, folder], log, failure)
        steps = [
            ["remote", "set-url", "origin", self.source],
            ["checkout", "-q", "--detach", commit],
        ]
        for step in steps:
            run_logged(["git", *step], log, failure, cwd=folder)
        if (folder / ".gitmodules").exists():
            update = ["git", "submodule", "update", "--init", "--recursive"]
            run_logged(update, log, failure, cwd=folder)


def _commit(folder: Path, revision: str) -> str | None:
    if revision.startswith("-"):
        return None
    try:
        # In two steps, since a revision such as `:/text` takes any suffix as part of its text.
        target = _git(folder, "rev-parse", "--verify", "--quiet", revision)
        commit = _git(folder, "rev-parse", "--verify", "--quiet", f"{target}^{{commit}}")
    except GitError:
        return None
    return commit if commit.isalnum() else None
