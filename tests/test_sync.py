"""tools/sync.py keeps the named sections equal, and never loses a user's edit."""

import shutil
from pathlib import Path

import pytest
from sections.script import Script

from helpers import ROOT, assert_same_run, python, refusal, train
from plain_offline_rl.forking import sync
from plain_offline_rl.scripts import import_script

SCRIPTS = ["td3_bc", "iql"]


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert text.count(old) == 1
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


@pytest.fixture
def project(monkeypatch):
    """A copy of the project in which the original of the section Errors has changed, and a fork from before that."""
    shutil.copytree(ROOT / "tools/sections", "tools/sections")
    scripts = [Path(shutil.copy(path, ".")).resolve() for path in sync.PROJECT]
    monkeypatch.setattr(sync, "ROOT", Path.cwd())
    monkeypatch.setattr(sync, "PROJECT", scripts)
    monkeypatch.setattr(sync, "ORIGINALS", [Path(path.name) for path in sync.ORIGINALS])
    shutil.copy("iql.py", "mine.py")
    edit("td3_bc.py", "raise InputError(complaint)", "raise InputError(textwrap.dedent(complaint))")
    edit("td3_bc.py", "import time\n", "import textwrap\nimport time\n")


def test_the_projects_sections_are_identical():
    python(ROOT / "tools/sync.py", "--check")
    assert Script.read(ROOT / "td3_bc.py").sections == Script.read(ROOT / "iql.py").sections


@pytest.mark.usefixtures("project")
def test_a_change_is_shown_by_check_and_then_copied_with_its_import(capsys):
    refusal(sync, "--check")
    assert "+        raise InputError(textwrap.dedent(complaint))" in capsys.readouterr().out
    sync.main([])
    sync.main(["--check"])
    assert "textwrap" not in Path("mine.py").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="^a$"):
        import_script(Path("iql.py")).require(False, "  a")


@pytest.mark.usefixtures("project")
def test_an_edited_section_stays_until_forced_and_is_then_kept_beside(capsys):
    edit("mine.py", "    warnings.filterwarnings(", "    # my note\n    warnings.filterwarnings(")
    edit("mine.py", "# ---- Run\n", "# ---- Mine\nANSWER = 42\n\n\n# ---- Run\n")
    with pytest.raises(SystemExit, match="differ"):
        sync.main(["mine.py"])
    assert "edited section 'Task'" in capsys.readouterr().out
    edited = Path("mine.py").read_text(encoding="utf-8")
    assert all(part in edited for part in ("my note", "ANSWER", "textwrap.dedent"))
    sync.main(["mine.py", "--force"])
    assert Path("mine.py.orig").read_text(encoding="utf-8") == edited
    assert Path("mine.py").read_text(encoding="utf-8") == edited.replace("    # my note\n", "")


@pytest.mark.usefixtures("project")
def test_a_file_saved_on_windows_is_no_edit_and_keeps_its_form():
    Path("windows.py").write_text(Path("mine.py").read_text(encoding="utf-8"), "utf-8-sig", newline="\r\n")
    sync.main(["mine.py", "windows.py"])
    assert Path("windows.py").read_bytes() == b"\xef\xbb\xbf" + Path("mine.py").read_bytes().replace(b"\n", b"\r\n")


def test_a_fork_of_the_release_is_brought_up_to_date(release, script):
    shutil.copy(release / f"{script.__name__}.py", "mine.py")
    sync.main(["mine.py"])
    assert Script.read(Path("mine.py")).sections == Script.read(Path(script.__file__)).sections
    assert_same_run(train(import_script(Path("mine.py"))), train(script, folder="ours"))


def test_a_name_of_the_users_is_never_hidden(release):
    shutil.copy(release / "iql.py", "mine.py")
    edit("mine.py", "def sample(", "best = 3\n\n\ndef sample(")
    assert "define twice: best" in refusal(sync, "mine.py")


def test_what_is_no_script_gets_one_line():
    Path("plain.py").write_text("x = 1\n")
    Path("broken.py").write_text("x = (\n")
    assert "no line that starts with" in refusal(sync, "plain.py")
    assert "not valid Python" in refusal(sync, "broken.py")
    assert "missing.py" in refusal(sync, "missing.py")
