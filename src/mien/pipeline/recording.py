"""Construction of the run record, shared by the CLI and the server."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgspec

from mien import __version__
from mien.inference.spec import redact_training_data
from mien.media.sources import Source
from mien.pipeline.analyzer import Analyzer
from mien.pipeline.config import AnalysisConfig
from mien.results import FrameResult
from mien.tables.run_record import (
    RecordedModel,
    RecordedSettings,
    RunRecord,
    RunStatistics,
)
from mien.tables.schema import FORMAT_VERSION
from mien.utils.filesystem import compute_content_fingerprint


def create_run_record(analyzer: Analyzer, config: AnalysisConfig) -> RunRecord:
    """Return all that determines a table's rows apart from the sources, with empty statistics."""
    spec = analyzer.model.spec
    fields = msgspec.structs.asdict(spec)
    fields["training_data"] = redact_training_data(spec.training_data)
    return RunRecord(
        FORMAT_VERSION,
        __version__,
        RecordedModel(**fields, sha256=analyzer.model.sha256),
        RecordedSettings(analyzer.detector.name, **asdict(config)),
        RunStatistics(),
    )


def record_results(
    results: Iterable[FrameResult], sources: Sequence[Source], record: RunRecord
) -> Iterator[FrameResult]:
    """Yield `results`, and add their counts and their sources' fingerprints to `record`."""
    paths = {source.name: source.content for source in sources if isinstance(source.content, Path)}
    for name, source_results in groupby(results, attrgetter("source")):
        record.statistics.source_count += 1
        if name in paths and (fingerprint := compute_content_fingerprint(paths[name])):
            record.fingerprints[name] = fingerprint
        for result in source_results:
            record.statistics.add_result(result)
            yield result
