import ast
import inspect
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click

from shim import api
from shim.cli import shim as cli

REPOSITORY = Path(__file__).parents[2]
PAGES = (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("images/*.md"))


def test_the_reference_is_what_the_code_says():
    made = subprocess.check_output([sys.executable, REPOSITORY / "scripts/write_reference.py"], text=True)
    assert made == (REPOSITORY / "docs/reference.md").read_text(), "run `make reference`"


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES if page.name != "reference.md") <= 16_000
    assert len((REPOSITORY / "README.md").read_text().splitlines()) <= 50


def test_every_command_that_a_page_only_shows_can_be_parsed():
    blocks = [block for page in PAGES for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.M | re.S)]
    lines = re.findall(r"^(?:\$ )?shim (.*)", "".join(blocks), re.M)
    assert len(lines) > 10
    for line in lines:
        command, words = cli, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_context(command.name, words)


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [
        (page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 50
    assert [
        (path, anchor) for path, anchor in links if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []


def test_each_name_of_the_facade_is_the_one_that_type_checkers_are_told():
    declared = [node for node in ast.walk(ast.parse(inspect.getsource(api))) if isinstance(node, ast.ImportFrom)]
    pairs = [(node.module, each.name) for node in declared if node.module.startswith("shim.") for each in node.names]
    assert len(pairs) > 30
    assert [name for module, name in pairs if getattr(api, name) is not getattr(import_module(module), name)] == []
