"""Runs the manual: each page's snippets in order, in one namespace and a scratch folder that holds the examples."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

import lpmdp
from lpmdp.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    """Each Python or shell block, with the ``text`` block that directly follows it, or None."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    for token, following in zip(tokens, [*tokens[1:], None]):
        if token.type == "fence" and token.info in ("python", "sh"):
            yield token, following.content if following and following.info == "text" else None


def run_commands(script):
    """What the script's calls of ``lpmdp`` print. Its other commands install things or need a cluster."""
    printed = ""
    for command in re.split(r"&&|\n", script.replace("\\\n", " ")):
        if command.split()[:1] == ["lpmdp"]:
            result = CliRunner().invoke(main, shlex.split(command, comments=True)[1:], catch_exceptions=False)
            assert result.exit_code == 0, f"{command}\n{result.output}"
            printed += result.stdout
    return printed


@pytest.mark.parametrize("page", [page for page in PAGES if any(snippets(page))], ids=lambda page: page.name)
def test_snippets_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    if page.stem == "several-machines":
        pytest.importorskip("mpi4py")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "__main__"}
    for block, shown in snippets(page):
        line = block.map[0] + 1
        if block.info == "sh":
            printed = run_commands(block.content)
        else:
            exec(compile("\n" * line + block.content, page, "exec"), names)  # tracebacks show the page's own lines
            printed = capsys.readouterr().out
        assert shown is None or printed == shown, f"{page.name}, line {line}"


def test_the_readme_runs_the_tests_as_ci_does():
    readme, script = ((ROOT / name).read_text("utf-8") for name in ("README.md", ".ci/run"))
    commands = re.search(r"^(pip install .*) && (pytest.*)$", readme, re.MULTILINE).groups()
    assert set(commands) <= set(script.replace(" --quiet", "").splitlines())


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    links = {ROOT / link for link in re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text("utf-8"))}
    assert set(PAGES[1:]) - links == {ROOT / "docs" / "index.md"}
    assert [link for link in links if not link.exists()] == []


def test_the_manual_builds_without_warnings_and_has_every_public_name(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-q", "-W", "--keep-going", ROOT / "docs", tmp_path]
    build = subprocess.run(command, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    documented = re.findall(r'id="lpmdp\.(?:pomdp\.)?(\w+)"', (tmp_path / "api.html").read_text("utf-8"))
    assert set(lpmdp.__all__) <= set(documented)


def test_the_command_reference_has_every_flag():
    page = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    flags = {flag for command in main.commands.values() for option in command.params for flag in option.opts}
    assert {flag for flag in flags if flag.startswith("--")} <= set(re.findall(r"--[\w-]+", page))


def test_the_contributors_page_lists_the_layers_of_the_contract():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["contracts"][0]
    section = (ROOT / "docs" / "contributing.md").read_text("utf-8").partition("## Layers")[2].partition("\n## ")[0]
    rows = [re.findall(r"\w+", cell) for cell in re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)]
    assert [["__main__"], *rows] == [re.findall(r"\w+", layer) for layer in contract["layers"]]


def test_the_page_of_algorithms_names_files_that_exist():
    files = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / "algorithms.md").read_text("utf-8"))
    assert files and [file for file in files if not (ROOT / "lpmdp" / file).exists()] == []
