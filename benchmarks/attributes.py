"""Shared by the benchmarks of the default model's attribute outputs: data splits and inference."""

import argparse
import csv
from pathlib import Path

import numpy as np

from mien.datasets.dataset import Sample
from mien.datasets.face_cache import CropCache
from mien.datasets.loading import load_dataset
from mien.detection.yunet import load_detector
from mien.inference.pretrained import resolve_model_path
from mien.inference.session import create_session, read_graph
from mien.inference.spec import SPEC_KEY, ModelSpec

BATCH_SIZE = 16


class GraphRunner:
    """Returns a model's raw graph outputs, without flip averaging, as for video frames."""

    def __init__(self, model):
        self.path = resolve_model_path(model)
        self._session = create_session(read_graph(self.path), self.path)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.spec = ModelSpec.from_json(metadata[SPEC_KEY], str(self.path))

    def predict_crops(self, crops):
        names = [output.name for output in self._session.get_outputs()]
        batches = [
            self._session.run(None, {"crops": crops[start : start + BATCH_SIZE]})
            for start in range(0, len(crops), BATCH_SIZE)
        ]
        return dict(zip(names, map(np.concatenate, zip(*batches, strict=True)), strict=True))

    def predict_samples(self, samples):
        """Return the samples in which a face is detected, their detections and their outputs."""
        crops = CropCache(samples, self.spec.crop, load_detector())
        indices = np.flatnonzero(crops.has_face).tolist()
        detections = [crops.extractions[index].face for index in indices]
        outputs = self.predict_crops(crops.read_crops(indices))
        return [samples[index] for index in indices], detections, outputs


def create_parser(description, *path_names):
    parser = argparse.ArgumentParser(description=description)
    for name in path_names:
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="mien")
    parser.add_argument("--dev", action="store_true", help="use the development subjects")
    return parser


def load_kdef_samples(directory, is_development):
    """Return subjects 01-04 and 06-09 for development, or else session B of subjects 11-35."""

    def is_selected(sample):
        number = int(sample.subject[1:])
        if is_development:
            return number < 10 and number != 5
        return number >= 11 and sample.name.startswith("B")

    return list(filter(is_selected, load_dataset(directory).samples))


def load_fairface_validation(directory):
    """Return the validation images as samples, and each one's row of val_labels.csv by name."""
    with (directory / "val_labels.csv").open(encoding="utf-8-sig") as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    return [Sample(name, directory / name, "neutral", cropped=True) for name in rows], rows
