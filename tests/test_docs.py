"""The manual: its examples run, its links resolve, and its generated references are current.

A page's code blocks run in order, in one directory of synthetic inputs. Info strings select how:
`sh` and `python` run; `sh no-run` is only parsed; `text output` is the previous block's output; and
`csv file=NAME` has the header of an earlier example's output or, if there is none, is an input.
"""

import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
from markdown_it import MarkdownIt
from support.builders import load_astronaut, load_hopper, save_image
from support.clip_builders import write_patched_clip
from support.servers import run_test_server

from mien.core.attributes import ATTRIBUTES
from mien.models.heads import HEADS
from mien.models.registry import get_architectures

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
DOCUMENTED_SERVER_URL = "http://127.0.0.1:8420"

each_page = pytest.mark.parametrize("page_path", PAGES, ids=lambda path: path.name)


@cache
def parse_page(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))


def list_code_blocks(path):
    return [(token.info, token.content) for token in parse_page(path) if token.type == "fence"]


def split_commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [args for line in lines if (args := shlex.split(line, comments=True))]


def list_anchors(path):
    tokens = parse_page(path)
    titles = [tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def mask_numbers(text):
    return re.sub(r"-?\d+", "N", text).split()


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "tools" / "generate_reference.py"))


@pytest.fixture(scope="module")
def example_inputs(tmp_path_factory):
    """A directory with the files that the examples name."""
    directory = tmp_path_factory.mktemp("examples")
    save_image(directory / "portrait.jpg", load_hopper())
    write_patched_clip(directory / "interview.mp4", "bars")
    write_patched_clip(directory / "clips" / "first.mp4", "rings", intensities=[0, 0.5, 1, 0.5, 0])
    shutil.copy(ROOT / "tests" / "format-1" / "model.onnx", directory / "old.onnx")
    rows = []
    for subject in range(5):
        for label, image in (("neutral", load_hopper()), ("happiness", load_astronaut())):
            path = f"faces/{label}-{subject}.jpg"
            save_image(directory / path, image[subject:])
            rows.append(f"{path},{label},p{subject}\n")
    (directory / "labels.csv").write_text("".join(["path,label,subject\n", *rows[:8]]))
    (directory / "other.csv").write_text("".join(["path,label,subject\n", *rows[8:]]))
    save_image(directory / "photos" / "first.jpg", load_astronaut())
    return directory


@pytest.fixture
def run_script(command):
    def run(script):
        output = ""
        for program, *args in split_commands(script):
            if program == "mien":
                # The last value of a repeated option wins, which shortens training.
                if "--folds" in args:
                    args += ["--folds", "2", "--epochs", "1"]
                elif args[0] == "train":
                    args += ["--epochs", "1"]
                status, output, stderr = command(*args)
                assert status == 0, f"mien {shlex.join(args)}\n{stderr}"
            else:
                assert program == "curl", f"Mark the block with {program} as `sh no-run`."
                if shutil.which("curl") is None:
                    pytest.skip("curl is not on PATH.")
                output = subprocess.check_output([program, "-sS", "--fail", *args], text=True)
        return output

    return run


@each_page
def test_examples_run(page_path, example_inputs, run_script, analyzer, tmp_path, monkeypatch):
    shutil.copytree(example_inputs, tmp_path, dirs_exist_ok=True)
    # `mien cache clear` must not delete what other tests have cached.
    monkeypatch.setenv("MIEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    blocks, output = list_code_blocks(page_path), ""
    with ExitStack() as stack:
        for registered in (ATTRIBUTES, HEADS, get_architectures()):
            stack.enter_context(mock.patch.dict(registered))
        if any(DOCUMENTED_SERVER_URL in code for _, code in blocks):
            url = stack.enter_context(run_test_server(analyzer)).url
            blocks = [(info, code.replace(DOCUMENTED_SERVER_URL, url)) for info, code in blocks]
        for info, code in blocks:
            if info == "sh":
                output = run_script(code)
            elif info == "python":
                exec(compile(code, str(page_path), "exec"), {"__name__": "example"})
            elif info == "text output":
                assert mask_numbers(output) == mask_numbers(code)
            elif info.startswith("csv file="):
                path = tmp_path / info.removeprefix("csv file=")
                if path.exists():
                    assert path.read_text().splitlines()[0] == code.splitlines()[0]
                else:
                    path.write_text(code)
            else:
                assert info in ("sh no-run", "csv", "text")


@each_page
def test_unrun_examples_have_valid_options_and_scripts(page_path, generator):
    scripts = [code for info, code in list_code_blocks(page_path) if info == "sh no-run"]
    for args in split_commands("".join(scripts)):
        if "mien" in args and (args[0] == "mien" or args[args.index("mien") - 1] == "-m"):
            cli_command, args = generator["load_root_command"](), args[args.index("mien") + 1 :]
            while hasattr(cli_command, "commands"):
                cli_command = cli_command.commands[args.pop(0)]
            cli_command.make_context("mien", args)
        elif args[0] == "make":
            assert f"\n{args[1]}:" in (ROOT / "Makefile").read_text()
        elif args[0] == "python":
            script = f"{args[2].replace('.', '/')}.py" if args[1] == "-m" else args[1]
            source = (ROOT / script).read_text(encoding="utf-8")
            assert [arg for arg in args if arg.startswith("--") and arg not in source] == []


@each_page
def test_links_resolve(page_path):
    tokens = (child for token in parse_page(page_path) for child in token.children or ())
    for token in tokens:
        target = token.attrs.get("href") or token.attrs.get("src")
        if target is None or "://" in target:
            continue
        relative_path, _, anchor = target.partition("#")
        path = (page_path.parent / relative_path).resolve() if relative_path else page_path
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), target


def test_readme_links_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [path.name for path in PAGES[1:] if f"{path.name})" not in readme] == []


def test_references_are_current(generator):
    for path, content in generator["build_references"]().items():
        assert path.read_text(encoding="utf-8") == content, "Run tools/generate_reference.py."
