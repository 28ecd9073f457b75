"""Running shards and segments on a Ray cluster, whose machines see the files at the same paths."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from mien.errors import MienError, UsageError
from mien.inference.pretrained import PRETRAINED_MODELS
from mien.media.sources import Source
from mien.pipeline.analyzer import Analyzer
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.recording import create_run_record
from mien.pipeline.segments import Segment, predict_segment
from mien.pipeline.shards import encode_result
from mien.tables.run_record import RunRecord
from mien.utils.progress import ProgressCallback, ignore_progress
from mien.utils.typing import Device

type _AnalyzerArguments = tuple[str, Path | None, Device]

_MAX_RETRIES = 5
_QUEUED_PER_CPU = 2
_MIN_QUEUED_TASKS = 16
_GPU_FRACTION = 0.25
_POLL_INTERVAL_S = 0.2


class RayCluster:
    """Each method waits for one task. Only this process writes, so a task may safely run twice.

    Attributes:
        worker_count: How many tasks keep the cluster busy.
    """

    def __init__(self, analyzer: Analyzer, config: AnalysisConfig) -> None:
        cpu_count = int(ray.cluster_resources().get("CPU", 0))
        self.worker_count = max(_QUEUED_PER_CPU * cpu_count, _MIN_QUEUED_TASKS)
        self._task: Any = ray.remote(**get_task_options(analyzer.device))(_analyze_remotely)  # type: ignore[call-overload]
        path, detector = analyzer.model.path, analyzer.detector_file
        names = {file: name for name, file in PRETRAINED_MODELS.items()}
        model = names.get(path, str(path.absolute()))
        self._analyzer_arguments = model, detector and detector.absolute(), analyzer.device
        self._record = create_run_record(analyzer, config)

    def analyze_shard(
        self, sources: Sequence[Source], config: AnalysisConfig, progress: ProgressCallback
    ) -> list[bytes]:
        return self._run_task(sources, config, None, progress)

    def predict_segment(
        self, source: Source, config: AnalysisConfig, segment: Segment, progress: ProgressCallback
    ) -> Generator[bytes]:
        yield from self._run_task([source], config, segment, progress)

    def _run_task(
        self,
        sources: Sequence[Source],
        config: AnalysisConfig,
        segment: Segment | None,
        progress: ProgressCallback,
    ) -> list[bytes]:
        arguments = config, segment, self._analyzer_arguments, self._record
        result_ref = self._task.remote([*map(_make_absolute, sources)], *arguments)
        while not ray.wait([result_ref], timeout=_POLL_INTERVAL_S)[0]:
            progress("Analyzing", 0, len(sources))
        progress("Analyzing", len(sources), len(sources))
        encoded_results: list[bytes] = ray.get(result_ref)
        return encoded_results


@contextmanager
def connect_cluster(
    address: str, analyzer: Analyzer, config: AnalysisConfig
) -> Iterator[RayCluster]:
    if address in ("", "local"):
        raise UsageError(
            "`ray_address` must name a running cluster. On one machine, use `workers`."
        )
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Ray cluster responds at {address}: {error}") from error
    try:
        yield RayCluster(analyzer, config)
    except RayError as error:
        cause = getattr(error, "cause", error)
        raise MienError(f"The cluster failed: {cause} Continue with `resume`.") from error
    finally:
        ray.shutdown()


def get_task_options(device: Device) -> dict[str, float]:
    """Unless `max_calls` is 0, Ray ends a GPU worker, with its loaded model, after each task."""
    gpu_fraction = _GPU_FRACTION if device == "cuda" else 0
    return {"num_cpus": 1, "num_gpus": gpu_fraction, "max_retries": _MAX_RETRIES, "max_calls": 0}


def _analyze_remotely(
    sources: list[Source],
    config: AnalysisConfig,
    segment: Segment | None,
    arguments: _AnalyzerArguments,
    expected: RunRecord,
) -> list[bytes]:
    analyzer = _load_analyzer(*arguments)
    if create_run_record(analyzer, config) != expected:
        raise MienError("A machine has another version of Mien, the model or the detector.")
    if segment is not None:
        return list(predict_segment(analyzer, sources[0], config, segment, ignore_progress))
    return [*map(encode_result, analyzer.analyze_sources(sources, config))]


@cache
def _load_analyzer(model: str, detector: Path | None, device: Device) -> Analyzer:
    return Analyzer(model, detector=detector, workers=1, device=device)


def _make_absolute(source: Source) -> Source:
    content = source.content
    return replace(source, content=content.absolute()) if isinstance(content, Path) else source
