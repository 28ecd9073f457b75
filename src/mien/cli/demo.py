"""The sample input of `mien demo`."""

import importlib.util
import shutil
from itertools import count
from pathlib import Path

from mien.pipeline.job import Job


def get_sample_image_path() -> Path:
    """Return the path of the US Navy's public-domain Grace Hopper portrait in Matplotlib."""
    module_spec = importlib.util.find_spec("matplotlib")
    assert module_spec is not None and module_spec.origin is not None
    return Path(module_spec.origin).parent / "mpl-data" / "sample_data" / "grace_hopper.jpg"


def create_demo_job(parent_directory: Path) -> Job:
    """Copy the sample image to a new directory, so that no file is overwritten; return its job."""
    candidate_names = (f"mien-demo-{number}" if number > 1 else "mien-demo" for number in count(1))
    output_directory = next(
        parent_directory / name
        for name in candidate_names
        if not (parent_directory / name).exists()
    )
    output_directory.mkdir()
    image_path = Path(shutil.copyfile(get_sample_image_path(), output_directory / "portrait.jpg"))
    return Job([image_path], output_directory / "results.csv", output_directory / "annotated.jpg")
