"""The manual's commands and snippets run, its options exist, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from smplifyx_cam.cli.app import app
from tests.commands import run
from tests.doc_inputs import INPUTS

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def steps_of(page):
    """Each Python block, and the arguments of each of our commands in a shell block."""
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", text_of(page), re.M | re.S):
        if language == "python":
            yield block
        else:
            yield from (
                shlex.split(line, comments=True) for line in re.findall(r"^smplifyx-cam (.*)", block, re.M)
            )


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps_of(page))])
def test_a_page_can_be_followed_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page == "smplify-x":  # it installs models
        monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))
    names = INPUTS[page](page) or {}
    for step in steps_of(page):
        if isinstance(step, str):
            exec(step, names)
        else:
            result = run(*step)
            assert result.status == 0, f"{step}\n{result.out}{result.err}"


@pytest.mark.parametrize("page", PAGES)
def test_every_command_shown_takes_the_options_shown(page):
    for line in re.findall(r"smplifyx-cam ([a-z][^`;&\n]*)", "".join(re.findall(r"`[^`]+`", text_of(page)))):
        command, words = get_command(app), line.split()
        while hasattr(command, "commands") and words:
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known, line


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                f"{name}#{anchor}"
            )
