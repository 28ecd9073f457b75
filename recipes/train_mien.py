"""Rebuild the default model. After an interruption, run the same command again to resume.

python -m recipes.train_mien FERPLUS LONDON FACEKIT MEDIAPIPE_WHEEL WORK_DIRECTORY \\
    --fairface DIRECTORY --pointing DIRECTORY --initial-model FILE

The three longest stages are independent, and run in parallel. Each process computes on one thread,
so the number of cores changes no result.
"""

import argparse
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import torch

from mien.core.labels import EXPRESSIONS, FIVE_VIEWS_DEG
from mien.evaluation.leakage import EMBEDDED_HASHES_KEY
from mien.inference.model import Model
from mien.inference.spec import ModelSpec, TrainingData
from mien.models.multitask import FACE_LOGIT_INDEX, Multitask
from mien.models.onnx_io import export_model
from recipes.assets import TrainingAssets, create_parser
from recipes.corpus import Corpus
from recipes.distillation import ExpressionLabelTask, ExpressionTask, create_pruned_network
from recipes.identity import fit_identity
from recipes.records import MODEL_CROP
from recipes.stages import Stage, run_stage
from recipes.tasks import ActionUnitTask, GeometryTask, IntensityTask, UnitClassifierTask

STAGES = {
    "expression": Stage(ExpressionTask, 4000, 1e-3, 0),
    "geometry": Stage(GeometryTask, 5000, 4e-3),
    "action-units": Stage(ActionUnitTask, 9000, 5e-3),
    "expression-labels": Stage(ExpressionLabelTask, 1000, 6e-4, 0),
    "unit-classifier": Stage(UnitClassifierTask, 900, 1e-2, 0),
    "intensity": Stage(IntensityTask, 300, 2e-3),
}
# These read only the frozen shared stages.
_PARALLEL_STAGES = ("expression", "action-units", "geometry")
MAX_FITS_PER_CLASS = 600
# These four were chosen on KDEF subjects 01-04 and 06-09 and on FER+'s validation rows.
_STREAM_CLASSIFIER_WEIGHT = 0.9
_UNIT_CLASSIFIER_WEIGHT = 0.15
_CLASS_BIASES = (-0.35, -0.1, 0.1, -0.05, 0.3, 0.55, 1.0)
# A side view shows less of an expression, so without a bias its rare classes are missed.
_VIEW_BIAS_FACTORS = (1.2, 1.0, 0.0, 1.0, 1.2)
# Training on occluded and rotated faces makes the face score too high for crops without a face.
_FACE_LOGIT_BIAS = -1.5
_FAIRFACE_LICENSE = "Kärkkäinen and Joo 2021. CC BY 4.0."
_POINTING_LICENSE = "Gourier, Hall and Crowley 2004. Any use, with citation."


def parse_arguments() -> argparse.Namespace:
    parser = create_parser(__doc__)
    for name in ("--fairface", "--pointing", "--initial-model"):
        parser.add_argument(name, type=Path, required=True)
    return parser.parse_args()


def create_corpus(arguments: argparse.Namespace) -> Corpus:
    assets, teacher = TrainingAssets(arguments, MAX_FITS_PER_CLASS), Model(arguments.initial_model)
    return Corpus(assets, teacher, arguments.fairface, arguments.pointing)


def train_network(
    arguments: argparse.Namespace, stage_names: Iterable[str]
) -> tuple[Multitask, Corpus]:
    """Return the pruned network after `stage_names`, of which finished ones are only loaded."""
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    corpus, directory = create_corpus(arguments), arguments.work_directory
    network = create_pruned_network(corpus, directory / "pruned.pt")
    for name in stage_names:
        run_stage(network, STAGES[name], corpus, directory / f"{name}.pt", arguments.device)

    return network, corpus


def train_branch(arguments: argparse.Namespace, stage_name: str) -> None:
    train_network(arguments, [stage_name])


@torch.no_grad()
def calibrate_outputs(network: Multitask) -> None:
    """Weight the two classifiers, whose logits are summed, and add the class and face biases."""
    for name, weights in network.named_parameters():
        if name.startswith("unit_classifier.heads."):
            weights.mul_(_UNIT_CLASSIFIER_WEIGHT)
        elif name.startswith(("recogniser.heads.expression.", "recogniser.heads.by_view.")):
            weights.mul_(_STREAM_CLASSIFIER_WEIGHT)
    biases = torch.outer(torch.tensor(_VIEW_BIAS_FACTORS), torch.tensor(_CLASS_BIASES))
    network.get_parameter("recogniser.heads.by_view.bias").add_(biases.flatten())
    network.get_parameter("geometry.stream.5.bias")[FACE_LOGIT_INDEX] += _FACE_LOGIT_BIAS


def build_spec(corpus: Corpus) -> ModelSpec:
    synthetic = (corpus.renders, corpus.london_reenactments, corpus.fairface_reenactments)
    training_data = (
        *corpus.assets.list_training_data(len(corpus.ferplus), sum(map(len, synthetic))),
        TrainingData("FairFace", _FAIRFACE_LICENSE, len(corpus.fairface)),
        TrainingData("Pointing'04", _POINTING_LICENSE, len(corpus.pointing)),
    )
    return ModelSpec(
        "mien", "multitask", EXPRESSIONS, FIVE_VIEWS_DEG, MODEL_CROP, training_data, flip_tta=True
    )


def main() -> None:
    arguments = parse_arguments()
    train_network(arguments, [])
    with ProcessPoolExecutor(len(_PARALLEL_STAGES)) as executor:
        list(executor.map(partial(train_branch, arguments), _PARALLEL_STAGES))
    network, corpus = train_network(arguments, STAGES)
    fit_identity(network, corpus)
    calibrate_outputs(network)
    path = arguments.work_directory / "mien.onnx"
    # The FER+ and London samples are those of the initial model, and so are their hashes.
    hashes = corpus.teacher.metadata[EMBEDDED_HASHES_KEY]
    export_model(network, build_spec(corpus), path, {EMBEDDED_HASHES_KEY: hashes})
    print(f"Model: {path}")


if __name__ == "__main__":
    main()
