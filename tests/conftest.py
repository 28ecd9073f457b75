import csv
import shutil
import sys

import pytest
from hypothesis import settings
from support.builders import load_astronaut, load_hopper, write_pattern_dataset

import mien
from mien.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIEN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def analyzer():
    return mien.Analyzer()


@pytest.fixture(scope="session")
def detector(analyzer):
    return analyzer.detector


@pytest.fixture
def portrait():
    return load_astronaut().copy()


@pytest.fixture
def other_portrait():
    return load_hopper().copy()


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    """A label table over synthetic pre-cropped faces: 3 classes, 8 subjects, 2 views."""
    return write_pattern_dataset(tmp_path_factory.mktemp("patterns"))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Return a function that runs `mien` in `tmp_path` and returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run_command(*args):
        monkeypatch.setattr(sys, "argv", ["mien", *map(str, args)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def read_csv():
    def read_rows(path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read_rows


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, with a fake camera that needs no permission.

    Playwright holds this thread's event loop while it runs, so its scope is one module.
    """
    executable_path = shutil.which("chromium")
    if executable_path is None:
        pytest.skip("Chromium is not on PATH.")
    from playwright.sync_api import sync_playwright

    flags = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-gpu",
        "--disable-quic",
        "--disable-sync",
    ]
    with sync_playwright() as playwright:
        chromium_browser = playwright.chromium.launch(executable_path=executable_path, args=flags)
        yield chromium_browser
        chromium_browser.close()


@pytest.fixture
def page(browser):
    """A new tab. An uncaught JavaScript error fails the test."""
    errors = []
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors
