import numpy as np
import pytest

from mien.datasets.dataset import Dataset, Sample
from mien.errors import DatasetError
from mien.reproduction.mpcnn_experiments import (
    KDEF,
    SFEW,
    Plan,
    _select_protocol_datasets,
    build_options,
)


def select_sfew_splits(work_directory, splits):
    image = np.zeros((2, 2), np.uint8)
    samples = tuple(Sample(split, image, "anger", split=split) for split in splits)
    datasets = [Dataset(name, "", ("anger",), samples) for name in (KDEF, SFEW)]
    selected = _select_protocol_datasets(datasets, Plan(work_directory, 1))
    return [sample.split for sample in selected[SFEW].samples]


def test_mpcnn_protocol_tests_on_sfew_val_and_test(tmp_path):
    assert select_sfew_splits(tmp_path, ["train", "val", "test"]) == ["val", "test"]


def test_mpcnn_protocol_rejects_sfew_with_only_train(tmp_path):
    with pytest.raises(DatasetError, match="Val and Test"):
        select_sfew_splits(tmp_path, ["train"])


def test_mpcnn_protocol_tests_on_the_held_out_split_of_other_datasets(tmp_path):
    image, classes = np.zeros((2, 2), np.uint8), ("anger", "fear")
    samples = tuple(Sample(split, image, "anger", split=split) for split in ("train", "val"))
    kdef, other = (Dataset(name, "", classes, samples) for name in (KDEF, "other"))
    selected = _select_protocol_datasets([kdef, other], Plan(tmp_path))
    assert (selected[KDEF].samples, selected["other"].samples) == (samples, samples[1:])
    with pytest.raises(DatasetError, match="other shares fewer than two classes with KDEF"):
        _select_protocol_datasets([kdef, Dataset("other", "", ("wink",), samples)], Plan(tmp_path))


@pytest.mark.parametrize(
    ("run", "epochs", "expected"),
    [("mpcnn", None, 20), ("mpcnn", 234, 234), ("mpcnn-tuned", None, 36), ("mpcnn-tuned", 2, 12)],
)
def test_epochs_replace_the_length_of_a_run(tmp_path, run, epochs, expected):
    assert build_options(run, Plan(tmp_path, epochs), 0).epochs == expected
