"""Run the documentation's code, and check its output, excerpts, links and limits against the source."""

import doctest
import re
from pathlib import Path

import pytest

import pymc_gibbs as pg
from pymc_gibbs import config

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def read_page(name):
    return PAGES[name].read_text(encoding="utf-8")


def find_code_blocks(name, *languages):
    matches = re.findall(r"^```(\w+)\n(.*?)^```", read_page(name), re.MULTILINE | re.DOTALL)
    return [(language, body) for language, body in matches if language in languages]


@pytest.mark.parametrize("name", [name for name in PAGES if find_code_blocks(name, "python")])
def test_code_blocks_print_documented_output(name, capsys):
    """A `text` block must match the end of the preceding code's output. `...` is a wildcard."""
    namespace = {}
    for language, body in find_code_blocks(name, "python", "text"):
        if language == "python":
            exec(compile(body, name, "exec"), namespace)
            output = capsys.readouterr().out
        else:
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(f"...{body}", output, flags), output


def test_excerpts_match_source():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("pymc_gibbs/**/*.py"))
    excerpts = [body for name in PAGES for _, body in find_code_blocks(name, "py")]
    assert excerpts
    assert [body for body in excerpts if body not in source] == []


def test_links_and_file_paths_exist():
    paths = [
        page.parent / target
        for name, page in PAGES.items()
        for target in re.findall(r"\]\((?!http)([^)#]+)", read_page(name))
    ]
    for path in re.findall(r"`([\w/]+(?:\.py|/))`", read_page("architecture.md")):
        paths.append(ROOT / path if path.startswith("tests") else ROOT / "pymc_gibbs" / path)
    assert [path for path in paths if not path.exists()] == []


def test_public_names_and_examples_are_documented():
    assert [name for name in pg.__all__ if f"`{name}" not in read_page("api.md")] == []
    assert [path.name for path in ROOT.glob("examples/*.py") if path.name not in read_page("getting-started.md")] == []


def test_documented_limits_match_constants():
    limits = [
        f"{config.MAX_DENSE_ORDER:,} columns",
        f"{config.MAX_SPARSE_FACTOR_ENTRIES / 1e6:g} million entries",
        f"{config.MAX_ENUMERATED_WEIGHTS / 1e6:g} million elements",
        f"{config.MAX_JOINT_DIMENSION} coordinates",
        f"order {config.MAX_MATRIX_ORDER:,} ",
    ]
    assert [limit for limit in limits if limit not in read_page("api.md")] == []
