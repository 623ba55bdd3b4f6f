"""Every fenced block of the manual is run or checked. docs/testing.md says how."""

import contextlib
import functools
import io
import linecache
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt
from support.repository import ROOT

import lanewise as lw
from lanewise.backends.cuda import nvrtc
from lanewise.ops.catalog import registration

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DIAGRAMS = {("architecture.md", "")}
"""The pages and fences of blocks that are pictures, not code."""


class Block(NamedTuple):
    language: str
    title: str | None
    text: str
    line: int
    """The number of the page's lines before the text."""


def blocks_of(markdown):
    """Indented blocks too, and those in lists and quotes: none may escape."""
    for token in MarkdownIt().parse(markdown):
        if token.type in ("fence", "code_block"):
            language, _, rest = token.info.partition(" ")
            title = re.fullmatch(r'title="(.+)"', rest)
            yield Block(language, title and title[1], token.content, token.map[0] + 1)


def run_python(block, page, namespace, may_raise):
    """What the block prints, and then its error."""
    # Blank lines give a failure the page's own line number.
    source = block.text if block.title else "\n" * block.line + block.text
    file = block.title or f"<{page}, from line {block.line}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            exec(compile(source, file, "exec"), namespace)
        except lw.Error as error:
            if not may_raise:
                raise
            print(error)
    return output.getvalue()


def run_process(*arguments):
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


@functools.cache
def options_of(script):
    return set(re.findall(r"--[\w-]+", run_process(ROOT / script, "--help")))


def run_command(line):
    """A `lanewise` command's output. The other commands take too long for a test, so only what they name is checked."""
    match shlex.split(line, comments=True):
        case ["lanewise", *arguments]:
            return run_process("-m", "lanewise", *arguments)
        case ["make", *words]:
            targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
            assert {word for word in words if "=" not in word} <= set(targets), line
        case ["pip", "install", requirement] if found := re.fullmatch(r"\.(?:\[(.+)\])?", requirement):
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
            assert not found[1] or set(found[1].split(",")) <= set(extras), line
        case ["python", script, *words]:
            assert (ROOT / script).is_file(), line
            options = {word for word in words if word.startswith("--")}
            assert not options or options <= options_of(script), line
        case _:
            raise AssertionError(f"No test knows the command: {line}")
    return None


def check(page, markdown):
    blocks, namespace, printed = list(blocks_of(markdown)), {"__name__": "page"}, None
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        where, before, printed = f"{page}:{block.line}", printed, None
        match block.language:
            case "python":
                is_shown = following is not None and following.language == "text"
                printed = run_python(block, page, namespace, may_raise=is_shown)
            case "text":
                assert block.text == before, f"{where} is not the output of the Python block before it"
            case "sh":
                for line in block.text.splitlines():
                    run_command(line)
            case "console":
                opening, *exchanges = re.split(r"^\$ ", block.text, flags=re.MULTILINE)
                assert not opening, f"{where} does not start with a command"
                for exchange in exchanges:
                    line, _, shown = exchange.partition("\n")
                    assert run_command(line) == shown, where
            case "lwir":
                assert lw.validate(lw.loads(block.text)) == [], where
            case "c":
                if not shutil.which("gcc"):
                    pytest.skip("needs gcc")
                Path("main.c").write_text(block.text)
                subprocess.run(["gcc", "main.c", *Path().glob("*.o"), "-lm", "-pthread", "-o", "main"], check=True)
                printed = subprocess.check_output(["./main"], text=True)
            case "cuda":
                pass  # It has a test of its own, which skips where there is no NVRTC.
            case language:
                assert (page, language) in DIAGRAMS, f"{where}: no test knows the fence {language!r}"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch, cache_folder):
    """With a cache and a registry of its own, since a page clears the one and adds to the other."""
    monkeypatch.setattr(registration, "_entries", dict(lw.registry))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_of_a_page(page):
    check(page.name, page.read_text("utf-8"))


def test_cuda_blocks_compile():
    pytest.importorskip("cuda.bindings.nvrtc")
    blocks = [block for page in PAGES for block in blocks_of(page.read_text("utf-8")) if block.language == "cuda"]
    assert blocks
    for block in blocks:
        assert ".entry" in nvrtc.compile_ptx(block.text, 90)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_in_a_pages_prose_name_what_exists(page):
    for line in re.findall(r"`((?:make|pip install) [^`]+)`", page.read_text("utf-8")):
        run_command(line)


@pytest.mark.parametrize(
    "markdown",
    [
        "```py\npass\n```",
        "```\npass\n```",
        "Indented:\n\n    pass\n",
        "- In a list:\n  ```python\n  assert False\n  ```",
        "```text\nFrom nowhere\n```",
        "```python\nprint(1)\n```\n```text\n2\n```",
        "```python\nimport lanewise\nlanewise.loads('')\n```",
        "```sh\nmake nothing\n```",
        "```sh\npip install '.[nothing]'\n```",
        "```sh\npython tools/nothing.py\n```",
        "```sh\npython tools/fuzz.py --nothing\n```",
        "```sh\nlanewise nothing\n```",
        "```sh\nls\n```",
        "```console\n$ lanewise cache\nSomething else\n```",
        "```lwir\nlanewise-ir 1\n```",
    ],
)
@pytest.mark.sample(7)
def test_a_wrong_or_unknown_block_fails(markdown):
    with pytest.raises((AssertionError, lw.Error)):
        check("page.md", markdown)
