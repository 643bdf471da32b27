import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toy_repo import BUILD_COMMAND, ToyRepo

from k2scale.builds.select import open_history
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError
from k2scale.progress import Progress


@pytest.fixture
def repo(tmp_path, index):
    for tool in ("pip", "setuptools", "wheel"):
        index.publish(tool)
    return ToyRepo(tmp_path / "my repo")


def history(repo, command=BUILD_COMMAND, **flags):
    return open_history(Sources(repo=str(repo.path), build_command=command, **flags), Progress())


def build_tip(repo, *command, **flags):
    return history(repo, *command, **flags).candidates[-1].provision(Progress())


def hashes(candidates):
    return [candidate.revision.commit for candidate in candidates]


def test_a_commit_is_built_once_and_the_repo_stays_untouched(repo, evaluate, tmp_path):
    commit = repo.commit(LIMIT=5)
    (repo.path / "toylib.py").write_text("LIMIT = 'not committed'")
    before = {path: path.stat().st_mtime_ns for path in repo.path.rglob("*")}
    command = f"echo ${{HOME}} {{x}} >> {tmp_path}/count; touch junk; {BUILD_COMMAND}"
    build = build_tip(repo, command)
    assert (build.info.package, build.info.source, build.info.commit) == (
        "toylib",
        "commit",
        commit,
    )
    assert evaluate(build, "toylib", "toylib.LIMIT") == "5"
    assert build_tip(repo, command) == build
    assert (tmp_path / "count").read_text() == f"{Path.home()} {{x}}\n"
    assert {path: path.stat().st_mtime_ns for path in repo.path.rglob("*")} == before
    assert history(repo).candidates[0].package == "toylib"


def test_placeholders_may_stand_in_the_users_own_quotes(repo):
    repo.commit()
    assert build_tip(repo, '"{python}" build.py "{wheel_dir}"').info.package == "toylib"


def test_needs_are_there_to_build_and_to_run(repo, index, tmp_path, evaluate):
    index.publish("helper")
    index.publish("needed")
    repo = ToyRepo(tmp_path / "other", requires=["helper"])
    repo.commit()
    command = f"{{python}} -c 'import needed, pip, setuptools, wheel' && {BUILD_COMMAND}"
    build_tip(repo, command, needs=("needed",))
    index.publish("needed", "2.0")
    repo.commit()
    build = build_tip(repo, command, needs=("needed",))
    assert evaluate(build, "helper, needed", "needed.__version__") == "1.0"


def test_a_failed_build_names_its_log(repo):
    repo.commit(broken=True)
    with pytest.raises(UnavailableError, match="does not compile") as failure:
        build_tip(repo)
    log = Path(re.search(r"log is (.*\.log)", str(failure.value))[1])
    assert "does not compile" in log.read_text()
    with pytest.raises(UnavailableError, match="left no wheel"):
        build_tip(repo, "true")


def test_a_costly_failure_is_not_repeated_until_its_log_is_deleted(repo, monkeypatch, cache):
    monkeypatch.setattr("k2scale.builds.commits._COSTLY_SECONDS", 0)
    commit = repo.commit()
    fixed = repo.path / ".git" / "fixed"
    command = f"test -e '{fixed}' && {BUILD_COMMAND}"
    with pytest.raises(UnavailableError):
        build_tip(repo, command)
    fixed.touch()
    with pytest.raises(UnavailableError, match="Delete that log"):
        build_tip(repo, command)
    next(cache.glob(f"logs/*{commit[:8]}*")).unlink()
    assert build_tip(repo, command).info.commit == commit


def test_each_opening_fetches_and_any_revision_resolves(repo):
    first, second = repo.commit(), repo.commit()
    assert hashes(history(repo).candidates) == [first, second]
    repo.git("tag", "-a", "v1", "-m", "v1", first)
    repo.git("branch", "stable", second)
    dropped = repo.commit()
    repo.git("reset", "--quiet", "--hard", second)
    third = repo.commit(LIMIT=1)
    commits = history(repo)
    assert hashes(commits.candidates) == [first, second, third]
    assert hashes(history(repo, branch="stable").candidates) == [first, second]
    revisions = {"v1": first, "HEAD~1": second, third[:7]: third, dropped: dropped}
    assert {name: commits.find(name).revision.commit for name in revisions} == revisions
    with pytest.raises(BadInputError, match="Did you mean 'stable'"):
        commits.find("stabel")


def test_between_follows_first_parents_and_reaches_ends_off_the_branch(repo):
    root = repo.commit()
    repo.git("checkout", "--quiet", "-b", "side")
    side = [repo.commit(), repo.commit()]
    repo.git("checkout", "--quiet", "main")
    main = repo.commit()
    repo.git("merge", "--quiet", "--no-ff", "-m", "Merge", "side")
    merge, tip = repo.git("rev-parse", "HEAD"), repo.commit()
    commits = history(repo)
    assert hashes(commits.candidates) == [root, main, merge, tip]
    assert hashes(commits.between(tip, root)) == [root, main, merge, tip]
    assert hashes(commits.between(root, "side")) == [root, *side]
    assert hashes(commits.between(side[1], tip)) == [side[1], merge, tip]
    assert hashes(commits.between(main, side[0])) == [side[0], root, main]
    assert hashes(commits.between(tip, tip)) == [tip]


def test_a_build_command_ends_when_k2scale_is_killed(repo, tmp_path):
    repo.commit()
    pipe = tmp_path / "pipe"
    subprocess.run(["mkfifo", pipe], check=True)
    flags = ["--repo", repo.path, "--build", f"(sleep 600; echo survived) > '{pipe}' & wait"]
    command = [sys.executable, "-m", "k2scale", "exec", *flags, "--", "true"]
    with subprocess.Popen(command) as process, pipe.open() as held_by_the_build:
        process.kill()
        assert held_by_the_build.read() == ""


def test_with_no_index_a_commit_builds_with_the_pip_of_its_python(index, tmp_path):
    repo = ToyRepo(tmp_path / "repo")
    repo.commit()
    assert build_tip(repo, f"{{python}} -c 'import pip' && {BUILD_COMMAND}").info.version == "1.0"


def test_pip_wheel_builds_a_project_whose_dependencies_it_also_leaves(cache, tmp_path, evaluate):
    repo = ToyRepo(tmp_path / "repo")
    (repo.path / "pyproject.toml").write_text(
        '[project]\nname = "toylib"\nversion = "4.2"\ndependencies = ["six"]\n'
        '[tool.setuptools]\npy-modules = ["toylib"]\n'
    )
    repo.commit(LIMIT=3)
    build = build_tip(repo, "{python} -m pip wheel . -w {wheel_dir}")
    assert (build.info.package, build.info.version) == ("toylib", "4.2")
    assert evaluate(build, "toylib, six", "toylib.LIMIT") == "3"


def test_the_standard_build_is_the_default_and_sees_needs(cache, tmp_path, evaluate):
    repo = ToyRepo(tmp_path / "repo")
    (repo.path / "setup.py").write_text(
        "import setuptools, six\nsetuptools.setup(name='toylib', py_modules=['toylib'])\n"
    )
    repo.commit(LIMIT=3)
    assert evaluate(build_tip(repo, None, needs=("six",)), "toylib", "toylib.LIMIT") == "3"


def test_commits_are_built_at_one_path_and_one_at_a_time(repo, tmp_path):
    commits = repo.commit(), repo.commit()
    trail = tmp_path / "trail"
    command = f"test ! -e junk && touch junk && echo $PWD {{python}} >> {trail} && sleep 0.5"
    flags = ["--repo", repo.path, "--build", f"{command} && test -e junk && {BUILD_COMMAND}"]
    start = [sys.executable, "-m", "k2scale", "exec", *flags, "--commit"]
    processes = [subprocess.Popen([*start, commit, "--", "true"]) for commit in commits]
    assert [process.wait() for process in processes] == [0, 0]
    first, second = trail.read_text().splitlines()
    assert first == second


def test_a_slow_build_shows_its_last_line(repo, monkeypatch, tmp_path):
    monkeypatch.setattr("k2scale.builds.process._REPORT_SECONDS", 0.05)
    monkeypatch.setattr("k2scale.builds.commits._NOTE_SECONDS", 0.05)
    repo.commit()
    shown, line = tmp_path / "shown", "[ 45%] Building fsa.o"
    progress = Progress()
    progress.note = lambda note: note.endswith(line) and shown.touch()
    wait = f"timeout 600 sh -c 'until test -e {shown}; do sleep 0.05; done'"
    history(repo, f"echo '{line}'; {wait}; {BUILD_COMMAND}").candidates[-1].provision(progress)
    assert shown.exists()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_failed_build_shows_the_first_error_of_the_compiler(repo):
    (repo.path / "bad.c").write_text("int a = first_cause;\n" + "int b = later;\n" * 20)
    repo.commit()
    command = "seq 50; cc -c bad.c; seq 50; echo 'error: subprocess-exited-with-error'; exit 1"
    with pytest.raises(UnavailableError) as failure:
        build_tip(repo, command)
    assert re.match(r"  bad\.c:1:.*first_cause", str(failure.value).splitlines()[1])


def test_paths_leave_out_the_commits_that_touch_none_of_them(repo):
    first, idle, second, _, tip = (repo.commit(LIMIT=limit) for limit in (1, 1, 2, 2, 2))
    commits = history(repo, paths=("toylib.py",))
    assert hashes(commits.candidates) == [first, second]
    assert hashes(commits.between(tip, first)) == [first, second, tip]
    assert hashes(commits.between(idle, second)) == [idle, second]
    with pytest.raises(BadInputError, match="No commit touches --path 'src'"):
        history(repo, paths=("toylib.py", "src"))
