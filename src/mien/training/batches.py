"""Batch loading whose randomness depends only on the seed and the step, for exact resumption."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from mien.models.hyperparameters import Augmentation, TrainingConfig
from mien.utils.concurrency import prefetch_items
from mien.utils.typing import IntArray

_PREFETCH_COUNT = 2


@dataclass(frozen=True, slots=True)
class BatchRequest:
    """The samples of one batch. `rng` drives their augmentation, and `torch_seed` dropout."""

    indices: IntArray
    augmentation: Augmentation
    rng: np.random.Generator
    torch_seed: int = 0


class BatchDataset[TargetT](Dataset[tuple[BatchRequest, Sequence[Tensor]]], ABC):
    """A dataset that is indexed by whole batches: loaded on the CPU, augmented on the device."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of samples in an epoch."""

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a string that changes if any input or target does."""

    @abstractmethod
    def load_batch(self, request: BatchRequest) -> Sequence[Tensor]:
        """Read the batch into CPU tensors. During training this runs in a background thread."""

    @abstractmethod
    def augment_batch(
        self, request: BatchRequest, tensors: Sequence[Tensor]
    ) -> tuple[Tensor, TargetT]:
        """Return the network's inputs and targets. `tensors` are those loaded, on the device."""

    def __getitem__(self, request: BatchRequest) -> tuple[BatchRequest, Sequence[Tensor]]:
        return request, self.load_batch(request)

    def get_batch(
        self, indices: IntArray, augmentation: Augmentation, rng: np.random.Generator, device: str
    ) -> tuple[Tensor, TargetT]:
        """Load and augment the samples at `indices`."""
        request = BatchRequest(indices, augmentation, rng)
        tensors = [tensor.to(device) for tensor in self.load_batch(request)]
        return self.augment_batch(request, tensors)


@dataclass(frozen=True)
class StepSampler(Sampler[BatchRequest]):
    """Yields one process's batches from the global step `first_step` to the end of its epoch."""

    sample_count: int
    config: TrainingConfig
    first_step: int = 0
    process_index: int = 0
    process_count: int = 1

    @property
    def steps_per_epoch(self) -> int:
        """Leftover samples are spread over the batches, so none is dropped."""
        return max(1, self.sample_count // (self.config.batch_size * self.process_count))

    def __iter__(self) -> Iterator[BatchRequest]:
        seed = self.config.seed
        epoch, offset = divmod(self.first_step, self.steps_per_epoch)
        order = np.random.default_rng([seed, epoch]).permutation(self.sample_count)
        batches = np.array_split(order, self.steps_per_epoch)[offset:]
        for step_number, indices in enumerate(batches, self.first_step + 1):
            rng = np.random.default_rng([seed, epoch, step_number, self.process_index])
            local_indices = indices[self.process_index :: self.process_count]
            torch_seed = int(rng.integers(2**62))
            yield BatchRequest(local_indices, self.config.augmentation, rng, torch_seed)


def iterate_batches[TargetT](
    dataset: BatchDataset[TargetT], sampler: StepSampler, device: str
) -> Generator[tuple[Tensor, TargetT]]:
    """Yield each step's inputs and targets on `device`, and seed PyTorch for that step."""
    loader = DataLoader(dataset, batch_size=None, sampler=sampler, pin_memory=device != "cpu")
    # A thread, not worker processes: those cannot share the crop cache's connection, and would
    # import the caller's script again. Reading and decoding release the GIL.
    with closing(prefetch_items(iter(loader), _PREFETCH_COUNT)) as batches:
        for request, tensors in batches:
            torch.manual_seed(request.torch_seed)
            device_tensors = [tensor.to(device, non_blocking=True) for tensor in tensors]
            yield dataset.augment_batch(request, device_tensors)
