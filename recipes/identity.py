"""Fit the identity embedding by linear discriminant analysis, with one class for each person."""

import numpy as np
import scipy.linalg
import torch

from mien.models.multitask import EMBEDDING_SIZE, Multitask
from mien.utils.typing import FloatArray, IntArray
from recipes.augmentation import AugmentationConfig, augment_records, turn_faces
from recipes.corpus import Corpus
from recipes.records import Records

_AUGMENTATION = AugmentationConfig(3, 0.03, 0.015)
_TURN_SIGMA_DEG = 14
_BATCH_SIZE = 32
# Only these photos show real changes of pose, so they count several times.
_PHOTO_REPEAT_COUNT = 3
# The fraction of the mean within-person variance that is added to every direction.
_SHRINKAGE = 0.1


@torch.no_grad()
def fit_identity(network: Multitask, corpus: Corpus) -> None:
    """Set `network.identity.projection` to the directions that best separate persons."""
    records, persons = _collect_views(corpus)
    rng, batches = np.random.default_rng(0), []
    for batch in np.array_split(records, len(records) // _BATCH_SIZE):
        turn_faces(batch, _TURN_SIGMA_DEG, rng)
        crops = torch.from_numpy(augment_records(batch, _AUGMENTATION, rng)[0])
        batches.append(network.identity.describe_faces(network.extract_features(crops)))
    descriptors = torch.cat(batches).numpy()
    mean = descriptors.mean(axis=0)
    directions = _compute_discriminants(descriptors - mean, persons)
    network.identity.projection.weight[:] = torch.tensor(directions.T)
    network.identity.projection.bias[:] = torch.tensor(-mean @ directions)


def _collect_views(corpus: Corpus) -> tuple[Records, IntArray]:
    """Return records, and each one's person as an index from 0."""
    fairface, london = corpus.fairface_reenactments, corpus.london_reenactments[::3]
    datasets = [
        (fairface, "FairFace", fairface["source_index"]),
        (london, "London", london["source_index"]),
        *_PHOTO_REPEAT_COUNT * [(corpus.london, "London", corpus.london_subject_indices)],
        *_PHOTO_REPEAT_COUNT * [(corpus.pointing, "Pointing", corpus.pointing_subject_indices)],
    ]
    names = [f"{name} {subject}" for _, name, subjects in datasets for subject in subjects]
    _, persons = np.unique(names, return_inverse=True)
    return np.concatenate([records for records, _, _ in datasets]), persons


def _compute_discriminants(descriptors: FloatArray, persons: IntArray) -> FloatArray:
    """Return (features, `EMBEDDING_SIZE`) directions for `descriptors` of mean 0."""
    counts = np.bincount(persons)
    means = np.zeros((len(counts), descriptors.shape[1]), np.float32)
    np.add.at(means, persons, descriptors / counts[persons, None])
    within = np.cov((descriptors - means[persons]).T)
    within += _SHRINKAGE * within.diagonal().mean() * np.eye(len(within))
    _, directions = scipy.linalg.eigh(np.cov(means.T), within)
    return np.ascontiguousarray(directions[:, -EMBEDDING_SIZE:])
