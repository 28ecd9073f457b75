"""The schemas of `--json`. A field's key is its `name`, or else the field's own name."""

import os

from msgspec import UNSET, Struct, UnsetType, field

from mien.evaluation.metrics import EvaluationMetrics
from mien.training.settings import Options


class ClipOptionsRecord(Struct):
    segment_frames: int | None = field(name="frames")
    part_filters: int | None = field(name="filters")
    part_window: int | None = field(name="window")
    apex_width_s: float
    initialize: bool = field(name="initialise")


class OptionsRecord(Struct):
    architecture: str | None
    initial_model: str | None = field(name="start")
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    optimizer: str | None = field(name="optimiser")
    augmentation: str | None
    loss: str | None
    seed: int
    device: str | None
    clips: ClipOptionsRecord
    validation: bool

    @classmethod
    def from_options(cls, options: Options) -> OptionsRecord:
        clips = options.clips
        return cls(
            architecture=options.architecture,
            initial_model=os.fspath(options.initial_model) if options.initial_model else None,
            epochs=options.epochs,
            batch_size=options.batch_size,
            learning_rate=options.learning_rate,
            optimizer=options.optimizer,
            augmentation=options.augmentation,
            loss=options.loss,
            seed=options.seed,
            device=options.device,
            clips=ClipOptionsRecord(
                segment_frames=clips.segment_frames,
                part_filters=clips.part_filters,
                part_window=clips.part_window,
                apex_width_s=clips.apex_width_s,
                initialize=clips.initialize,
            ),
            validation=options.validation,
        )


class EvaluationRecord(EvaluationMetrics, frozen=True, kw_only=True):
    """`mien evaluate` writes either `model`, or `training` and `folds`."""

    dataset_name: str = field(name="data")
    split: str
    model: str | UnsetType = UNSET
    training_options: OptionsRecord | UnsetType = field(default=UNSET, name="training")
    fold_count: int | UnsetType | None = field(default=UNSET, name="folds")


class MpcnnRunRecord(EvaluationMetrics, frozen=True, kw_only=True):
    training_dataset: str = field(name="trained_on")
    run: str
    test_dataset: str = field(name="tested_on")
    seed: int


class CostRecord(Struct):
    convolution_count: int = field(name="convolutions")
    size_mb: float
    train_ms: float
    test_ms: float


class MpcnnRecord(Struct):
    epochs: int | None
    runs: list[MpcnnRunRecord]
    costs: dict[str, CostRecord]
    omissions: list[str] = field(name="left_out")


class DapRunRecord(EvaluationMetrics, frozen=True, kw_only=True):
    dataset_name: str = field(name="data")
    run: str
    seed: int = 0


class DapRecord(Struct):
    epochs: int | None
    seed: int
    runs: list[DapRunRecord]
    omissions: list[str] = field(name="left_out")
