"""Every example in the manual runs, and every link leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.M | re.S)
VERDICTS = 0, 1, 3

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_examples_run(page, cli, monkeypatch, tmp_path):
    import matplotlib.pyplot as plt

    monkeypatch.chdir(tmp_path)
    names = {}
    for language, title, body in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).write_text(body, "utf-8")
        elif language == "python":
            exec(compile(body, page.name, "exec"), names)
            plt.close("all")
        elif language == "console":
            for line in re.findall(r"^\$ pdn (.*)", body.replace("\\\n", " "), re.M):
                code, _, errors = cli(*shlex.split(line, comments=True))
                assert code in VERDICTS, f"pdn {line}\n{errors}"


def test_links_resolve(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
