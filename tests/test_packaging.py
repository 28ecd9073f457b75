import tarfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from hatchling.build import build_sdist, build_wheel
from packaging.specifiers import SpecifierSet

REPOSITORY_ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so that a file which the sdist omits is missing here too."""
    directory = tmp_path_factory.mktemp("dist")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(REPOSITORY_ROOT)
        sdist_name = build_sdist(str(directory))
        with tarfile.open(directory / sdist_name) as sdist:
            sdist.extractall(directory)
        patch.chdir(directory / sdist_name.removesuffix(".tar.gz"))
        wheel_name = build_wheel(str(directory))
    with zipfile.ZipFile(directory / wheel_name) as archive:
        yield archive


def test_wheel_contains_models_and_detector_license(wheel):
    names = {Path(name).name for name in wheel.namelist() if name.startswith("mien/")}
    assert {"mien.onnx", "dap.onnx", "yunet.onnx", "yunet.LICENSE"} <= names


def test_requires_python_allows_only_the_tested_version(wheel):
    (path,) = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
    allowed_versions = SpecifierSet(message_from_bytes(wheel.read(path))["Requires-Python"])
    minor = int((REPOSITORY_ROOT / ".python-version").read_text().split(".")[1])
    candidates = [f"3.{minor + offset}.0" for offset in (-1, 0, 1)]
    assert list(allowed_versions.filter(candidates)) == [f"3.{minor}.0"]
