"""Training any registered method, network or SVM, into a predictor."""

import hashlib
from dataclasses import replace
from pathlib import Path

from mien import __version__
from mien.datasets.dataset import Dataset, compute_file_fingerprint
from mien.datasets.face_cache import compute_sample_fingerprint
from mien.detection.base import Detector
from mien.evaluation.predictions import Predictor
from mien.inference.model import Model
from mien.inference.pretrained import DEFAULT_MODEL, resolve_model_path
from mien.inference.spec import ModelSpec, TemporalConfig
from mien.models.registry import get_architecture, get_architectures
from mien.training.settings import Options
from mien.training.trainer import select_class_samples, train
from mien.utils.progress import ProgressCallback


def train_predictor(
    dataset: Dataset,
    options: Options,
    work_directory: Path,
    detector: Detector,
    progress: ProgressCallback,
) -> Predictor:
    """Train a predictor. A network's file or checkpoint in `work_directory` is reused."""
    entry = get_architectures().get(options.architecture or "")
    if entry and not entry.has_network:
        dataset = select_class_samples(dataset, entry.name)
        temporal = TemporalConfig() if entry.is_temporal else None
        spec = ModelSpec(entry.name, entry.name, dataset.classes, (), entry.crop, temporal=temporal)
        svm: Predictor = entry.call_factory(spec, dataset, detector, options.seed, progress)
        return svm
    path = work_directory / f"{compute_run_key(dataset, options, detector)}.onnx"
    if not path.exists():
        train(dataset, path, options, resume=True, detector=detector, progress=progress)
    return Model(path)


def compute_run_key(dataset: Dataset, options: Options, detector: Detector) -> str:
    """Return a hash that changes whenever the trained model would."""
    model_path = resolve_model_path(options.initial_model or DEFAULT_MODEL)
    uses_model = _uses_existing_model(dataset, options)
    model_fingerprint = compute_file_fingerprint(model_path) if uses_model else None
    samples = [
        (
            compute_sample_fingerprint(s),
            s.label,
            s.soft_labels,
            s.subject,
            s.view_deg,
            s.split,
            s.cropped,
            s.apex,
            s.box,
            s.targets,
        )
        for s in dataset.samples
    ]
    method = (__version__, detector.name, replace(options, device="cpu"), model_fingerprint)
    return hashlib.sha256(
        repr((method, dataset.classes, dataset.targets, samples)).encode()
    ).hexdigest()[:16]


def _uses_existing_model(dataset: Dataset, options: Options) -> bool:
    """Return whether the initial model, or else the default one, gives weights or pseudo-labels."""
    if options.initial_model or not options.architecture:
        return True
    entry = get_architecture(options.architecture)
    lacks_views = entry.has_pose and any(sample.view_deg is None for sample in dataset.samples)
    return bool(entry.parents or entry.has_auxiliary_heads or entry.is_temporal or lacks_views)
