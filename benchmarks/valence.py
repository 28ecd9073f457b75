"""Fine-tuning on a numeric target: a valence that is derived from FER+'s votes.

python -m benchmarks.valence FERPLUS_DIRECTORY

The valence of a face is its fraction of votes for happiness, less that for sadness, anger, disgust
and fear. All faces are from PublicTest, in which some images duplicate the default model's
training images.
"""

import sys
import tempfile
from copy import replace
from pathlib import Path

from mien.datasets.dataset import Sample
from mien.datasets.loading import load_dataset
from mien.datasets.targets import TargetScale
from mien.evaluation.formatting import build_target_table
from mien.evaluation.scoring import evaluate
from mien.training.settings import Options
from mien.training.trainer import train
from mien.utils.formatting import format_markdown_table

TRAINING_COUNT, TEST_COUNT = 400, 600
EPOCHS = 10
SIGNS = {"happiness": 1, "sadness": -1, "anger": -1, "disgust": -1, "fear": -1}


def convert_sample(sample: Sample, index: int) -> Sample:
    valence = sum(sign * sample.soft_labels[name] for name, sign in SIGNS.items())
    split = "train" if index < TRAINING_COUNT else "test"
    return replace(sample, label="", soft_labels=None, split=split, targets={"valence": valence})


def main() -> None:
    dataset = load_dataset(sys.argv[1]).get_split("val")
    samples = dataset.samples[: TRAINING_COUNT + TEST_COUNT]
    dataset = replace(
        dataset.with_samples(convert_sample(sample, index) for index, sample in enumerate(samples)),
        classes=(),
        targets=(TargetScale("valence", -1, 1, 0),),
    )
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "valence.onnx")
        train(dataset, model_path, Options(epochs=EPOCHS))
        print(format_markdown_table(*build_target_table(evaluate(dataset, model_path))))


if __name__ == "__main__":
    main()
