"""The README and the manual match the project's files and behaviour."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_shows_the_example_report_as_it_is():
    shown = dict(re.findall(r"```\w+\n(?:#|--) (include/\S+)\n(.*?)```", README, flags=re.DOTALL))

    directory = ROOT / "include/reports/enrollment-summary"
    files = {str(path.relative_to(ROOT)): path.read_text(encoding="utf-8") for path in directory.glob("*.*")}
    assert shown == {name: text.partition("labels:")[0] for name, text in files.items()}


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_page_is_in_the_readme_and_its_links_resolve(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in README
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), f"{path}#{anchor}"


def test_the_demo_sends_every_report_and_a_second_start_sends_nothing_twice(tmp_path):
    for name in ("dags", "include", "demo", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / ".venv").symlink_to(ROOT / ".venv")
    # The environment is this test's own, so it counts as built.
    command = ["make", "demo", "ONCE=1", "prepare=true"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}

    for _ in range(2):
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert re.fullmatch(r"sent ([1-9]\d*) of \1", result.stdout.splitlines()[-1])
        assert any(path.is_file() for path in (tmp_path / ".demo/archive").rglob("*"))
