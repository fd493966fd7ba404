"""tools/sync.py keeps the named sections equal, and never loses a user's edit."""

import shutil
from pathlib import Path

import pytest

from helpers import ROOT, python, refusal
from plain_offline_rl import scripts
from plain_offline_rl.forking import bases, fork, sync

SCRIPTS = ["td3_bc", "iql"]
OLD = 'sys.exit(f"error: {complaint}")'
NEW = 'sys.exit(f"error: {complaint.strip()}")'


def read(path):
    return Path(path).read_text(encoding="utf-8")


def edit(path, old, new):
    assert read(path).count(old) == 1
    Path(path).write_text(read(path).replace(old, new), encoding="utf-8")


@pytest.fixture
def project(monkeypatch):
    """A copy of the scripts, with no history, and a fork of its td3_bc.py from before a section changed there."""
    for name, path in scripts.SCRIPTS.items():
        monkeypatch.setitem(scripts.SCRIPTS, name, Path(shutil.copy(path, ".")).resolve())
    monkeypatch.setattr(bases, "ROOT", Path.cwd())
    fork.main(["td3_bc", "mine.py"])
    edit("td3_bc.py", OLD, NEW)


def test_the_projects_sections_are_identical():
    assert python(ROOT / "tools/sync.py", "--check") == ""


@pytest.mark.usefixtures("project")
def test_a_changed_section_is_shown_by_check_and_then_copied_to_the_projects_scripts(capsys):
    refusal(sync, "--check")
    assert f"+        {NEW}" in capsys.readouterr().out
    sync.main([])
    assert all(NEW in read(path) for path in scripts.SCRIPTS.values())
    assert NEW not in read("mine.py")


@pytest.mark.usefixtures("project")
def test_a_fork_gets_each_change_in_turn_and_keeps_its_own_edits(capsys):
    edit("mine.py", "F.mse_loss(", "F.l1_loss(")
    edit("mine.py", "# ---- Run\n", "# ---- Mine\nANSWER = 42\n\n\n# ---- Run\n")
    edited = read("mine.py")
    refusal(sync, "mine.py", "--check")
    assert f"+        {NEW}" in capsys.readouterr().out
    sync.main(["mine.py"])
    assert read("mine.py") == edited.replace(OLD, NEW)
    edit("td3_bc.py", NEW, "sys.exit(complaint)")
    sync.main(["mine.py"])
    sync.main(["mine.py", "--check"])
    assert read("mine.py") == edited.replace(OLD, "sys.exit(complaint)")


@pytest.mark.usefixtures("project")
def test_a_conflict_leaves_the_fork_as_it_is_until_forced_and_it_is_then_kept_beside():
    edit("mine.py", "F.mse_loss(", "F.l1_loss(")
    edit("mine.py", OLD, "raise ValueError(complaint)")
    edited = read("mine.py")
    with pytest.raises(SystemExit, match="not up to date"):
        sync.main(["mine.py"])
    assert read("mine.py") == edited
    assert all(part in read("mine.py.merged") for part in ("<<<<<<< yours", "raise ValueError(complaint)", NEW))
    sync.main(["mine.py", "--force"])
    assert read("mine.py.orig") == edited
    assert read("mine.py") == edited.replace("raise ValueError(complaint)", NEW)


@pytest.mark.usefixtures("project")
def test_a_conflict_that_was_mended_by_hand_does_not_come_back():
    edit("mine.py", OLD, "raise ValueError(complaint)")
    mended = read("mine.py")
    edit("td3_bc.py", "# ---- Run\n", "# ---- Run\n# A new line\n")
    with pytest.raises(SystemExit, match="not up to date"):
        sync.main(["mine.py"])
    mended = mended.replace("# ---- Run\n", "# ---- Run\n# A new line\n")
    Path("mine.py").write_text(mended, encoding="utf-8")
    sync.main(["mine.py"])
    assert read("mine.py") == mended


@pytest.mark.usefixtures("project")
def test_a_file_saved_on_windows_is_no_edit_and_keeps_its_form():
    fork.main(["iql", "windows.py"])
    Path("windows.py").write_text(read("windows.py"), "utf-8-sig", newline="\r\n")
    edit("iql.py", OLD, NEW)
    sync.main(["windows.py"])
    assert Path("windows.py").read_bytes() == b"\xef\xbb\xbf" + Path("iql.py").read_bytes().replace(b"\n", b"\r\n")


@pytest.mark.parametrize("commit", ["898d68c", "df1e7af"])
def test_a_copy_of_a_released_script_becomes_todays(release, commit, script):
    shutil.copy(release(commit) / f"{script.PAPER}.py", "mine.py")
    sync.main(["mine.py"])
    assert read("mine.py") == read(script.__file__)


@pytest.mark.parametrize(
    ("addition", "cause"),
    [("require_addons = 3", "defines require_addons twice"), ("FAULT = InputError", "lacks InputError")],
)
def test_a_merge_that_would_hide_or_lack_a_name_is_not_taken(release, addition, cause, capsys):
    shutil.copy(release("df1e7af") / "td3_bc.py", "mine.py")
    edit("mine.py", "def sample(", f"{addition}\n\n\ndef sample(")
    edited = read("mine.py")
    with pytest.raises(SystemExit, match="not up to date"):
        sync.main(["mine.py"])
    assert cause in capsys.readouterr().out
    assert read("mine.py") == edited


@pytest.mark.usefixtures("project")
def test_bad_input_gets_one_line():
    Path("plain.py").write_text("x = 1\n")
    Path("broken.py").write_text("x = (\n")
    shutil.copy("mine.py", "copy.py")
    assert "no line that starts with" in refusal(sync, "plain.py")
    assert "not valid Python" in refusal(sync, "broken.py")
    assert "missing.py" in refusal(sync, "missing.py")
    assert ".copy.py.base is missing" in refusal(sync, "copy.py")
    assert "already exists" in refusal(fork, "iql", "mine.py")
    assert "not one of" in refusal(fork, "nope", "new.py")
