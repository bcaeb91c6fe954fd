"""The manual's links lead somewhere, the paths that it names exist, and its examples run as they are written."""

import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import tablesync

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
# The Compose guide needs Docker. tests/test_compose.py runs its services as plain processes.
GUIDES = [page for page in sorted(ROOT.glob("docs/guides/*.md")) if page.name != "deployment.md"]
FENCED_BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
SOURCE_FOLDERS = (
    "pipelines",
    "tasks",
    "workers",
    "tests",
    "benchmarks",
    "examples",
    "scripts",
    "docs",
    ".github",
    ".ci",
)
# The pages name these Python files as a user's own.
USERS_MODULES = {"steps.py"}


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    return FENCED_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """Gives the anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    """Gives the file and the anchor of each link that stays within the repository."""
    for target in re.findall(r"\]\(([^)]+)\)", prose_of(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        f"{path.name}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]


def missing_paths(text):
    """A source path is named in full, from the root of the repository."""
    missing = []
    for word in re.findall(r"`([\w./-]+)`", text):
        is_source_path = word.endswith(".py") or ("/" in word and word.split("/")[0] in SOURCE_FOLDERS)
        if is_source_path and word not in USERS_MODULES and not (ROOT / word).exists():
            missing.append(word)
    return missing


def test_every_link_leads_to_a_file_and_a_heading():
    assert {name_of(page): broken for page in PAGES if (broken := broken_links(page))} == {}


def test_every_source_path_that_a_page_names_exists():
    assert {name_of(page): missing for page in PAGES if (missing := missing_paths(prose_of(page)))} == {}


def test_a_broken_link_and_a_missing_path_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `full` load\n[good](#a-full-load), [no heading](#merge) and [no file](gone.md)")
    assert broken_links(page) == ["page.md#merge", "gone.md#"]
    assert missing_paths("`tasks/sync.py`, `tasks/gone/` and `gone.py`") == ["tasks/gone/", "gone.py"]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index, *(path for path, _ in links_of(index))}
    assert [name_of(page) for page in ROOT.glob("docs/**/*.md") if page not in listed] == []


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("*.*"), *(path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py"))]
    texts = [path.read_text() for path in files if path.suffix in (".py", ".yml", ".toml")]
    named = {page for text in texts for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_function_that_the_internals_name_is_in_its_file():
    """These pages write "`function` in `path`", so that a reader can go straight there."""
    text = " ".join(prose_of(page) for page in ROOT.glob("docs/internals/*.md"))
    named = re.findall(r"`(?:\w+\.)?(\w+)`\s+in\s+`([\w/]+\.py)`", text)
    assert named
    defined = r"(?m)^\s*(?:def {0}\(|class {0}\b|{0}(?::.*)? =)"
    assert [
        (name, path) for name, path in named if not re.search(defined.format(name), (ROOT / path).read_text())
    ] == []


class Terminal:
    """Runs the commands of a page in a folder, as a reader would type them."""

    def __init__(self, folder):
        self.folder = folder
        self.variables = {}

    def run(self, line):
        """Gives the command's output. It must exit with 0, unless its comment says "exits with 1"."""
        program, *arguments = shlex.split(line, comments=True)
        if program == "export":
            self.variables |= dict(argument.split("=", 1) for argument in arguments)
            return ""
        if program == "sqlite3":
            return self._sqlite(*arguments)
        if program == "python":
            return subprocess.check_output([sys.executable, *arguments], cwd=self.folder, text=True)
        if program == "cat":
            return (self.folder / arguments[0]).read_text()
        assert program == "tablesync", line
        return self._tablesync(arguments, code=int("exits with 1" in line))

    def _tablesync(self, arguments, code):
        is_redirected = ">" in arguments
        command = arguments[:-2] if is_redirected else arguments
        ended = tablesync(self.folder, *command, code=code, **self.variables)
        if is_redirected:
            (self.folder / arguments[-1]).write_text(ended.out)
            return ended.err
        return ended.out + ended.err

    def _sqlite(self, file, statements):
        """Prints rows as the sqlite3 shell does, since the tests do not install that program."""
        with closing(sqlite3.connect(self.folder / file, isolation_level=None)) as database:
            rows = [row for statement in statements.split(";") for row in database.execute(statement)]
        return "\n".join("|".join("" if value is None else str(value) for value in row) for row in rows)


def comparable(text):
    """Leaves out durations, line breaks and the widths of columns."""
    return " ".join(re.sub(r"\b\d+(\.\d)? s\b", "some seconds", text).split())


def assert_shown(expected, output):
    """Each expected line must be in the output. Three dots stand for any text."""
    for line in expected:
        pattern = ".*".join(re.escape(part) for part in comparable(line).split("..."))
        assert re.search(rf"(?<!\w){pattern}(?!\w)", comparable(output)), f"{line!r} is not in:\n{output}"


def first_example_in(folder):
    for name in ("pipelines.json", "make_shop.py"):
        shutil.copy(ROOT / "examples/first" / name, folder)
    return Terminal(folder)


def follow(guide, terminal):
    """A block with title="name" is saved as that file. In a console block, each command is followed by its output."""
    lines_checked = 0
    for info, block in FENCED_BLOCK.findall(guide.read_text()):
        if title := re.search(r'title="(.+)"', info):
            (terminal.folder / title[1]).parent.mkdir(exist_ok=True)
            (terminal.folder / title[1]).write_text(block)
        elif info == "console":
            for step in re.split(r"(?m)^\$ ", block)[1:]:
                command, *expected = step.splitlines()
                assert_shown(expected, terminal.run(command))
                lines_checked += len(expected)
    assert lines_checked


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_the_example_of_a_guide_runs_and_prints_what_the_guide_shows(guide, tmp_path):
    follow(guide, first_example_in(tmp_path))


@pytest.mark.slow
def test_the_guides_can_be_followed_one_after_another_in_one_terminal(tmp_path):
    terminal = first_example_in(tmp_path)
    for command in ("python make_shop.py 5000", "tablesync copy shop.db copy.db", "tablesync sync Orders"):
        terminal.run(command)
    for guide in dict.fromkeys(path for path, _ in links_of(ROOT / "docs/README.md") if path in GUIDES):
        follow(guide, terminal)


def blocks_of(page, language):
    return [block for info, block in FENCED_BLOCK.findall((ROOT / page).read_text()) if info == language]


def test_the_readme_shows_the_config_of_the_first_example():
    assert blocks_of("README.md", "jsonc") == [(ROOT / "examples/first/pipelines.json").read_text()]


def test_the_first_sync_of_the_readme_runs(tmp_path):
    """tests/test_install.py covers the installation, and `up` does not end by itself."""
    terminal = first_example_in(tmp_path)
    terminal.run("python make_shop.py 1000")
    commands = re.findall(r"(?m)^tablesync (?!up).*", "".join(blocks_of("README.md", "sh")))
    outputs = [terminal.run(command) for command in commands]
    assert commands[0].startswith("tablesync copy")
    assert_shown(["1,000 inserted", "verify found no differences"], outputs[0])
    assert "1,000 inserted" in "".join(outputs[1:])
    [script] = blocks_of("README.md", "python")
    assert terminal.run(f"python -c {shlex.quote(script)}") == "True 1000 None\n"


def test_the_roster_example_runs_by_its_readme(tmp_path):
    for name in ("pipelines.json", "make_files.py"):
        shutil.copy(ROOT / "examples/roster" / name, tmp_path)
    terminal = Terminal(tmp_path)
    [commands] = blocks_of("examples/roster/README.md", "sh")
    output = "".join(terminal.run(command) for command in commands.splitlines())
    assert "implicitly closed" in output
    assert len(list(tmp_path.glob("outbox/person_*.csv"))) == 3
