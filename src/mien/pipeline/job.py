"""A batch analysis: from input paths to a table, its run record and annotated copies."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from mien.errors import UsageError
from mien.media.sources import Source, list_sources
from mien.pipeline.analyzer import Analyzer
from mien.pipeline.annotation import (
    Annotator,
    WriterFactory,
    check_annotation_target,
    open_crop_writer,
    write_frames,
)
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.output_tree import OutputTree, exclude_resumed_outputs, open_output_tree
from mien.pipeline.recording import create_run_record, record_results
from mien.pipeline.resumable_run import analyze_resumably
from mien.results import FrameResult
from mien.tables.run_record import (
    RunRecord,
    RunStatistics,
    reserve_run_record,
    write_run_record,
)
from mien.tables.schema import Columns, iter_rows
from mien.tables.writers import check_format, write_rows
from mien.utils.dependencies import require_extra
from mien.utils.filesystem import Reservation, reserve_output
from mien.utils.progress import ProgressCallback, ignore_progress


@dataclass(frozen=True, slots=True)
class Job:
    """`ray_address` names a running Ray cluster. It and `resume` need an `output`."""

    inputs: Sequence[Path]
    output: Path | None = None
    annotate: Path | None = None
    config: AnalysisConfig = field(default_factory=AnalysisConfig)
    overwrite: bool = False
    resume: bool = False
    ray_address: str | None = None
    crops: Path | None = None

    def run(
        self,
        analyzer: Analyzer,
        on_result: Callable[[FrameResult], None],
        progress: ProgressCallback = ignore_progress,
    ) -> RunStatistics:
        """Outputs are reserved before any work is done. A corrupt source is only reported."""
        sources = list_sources(self.inputs, self.config.sequence_fps)
        record = create_run_record(analyzer, self.config)
        columns = analyzer.build_columns(self.config)
        if self.ray_address is not None:
            require_extra("ray")
        with ExitStack() as stack:
            output = self._reserve_table(stack)
            for name, target in (("annotate", self.annotate), ("crops", self.crops)):
                if target is not None:
                    sources = exclude_resumed_outputs(sources, target, self._get_journal_path(name))
            factories = self._open_image_outputs(stack, sources)
            if output is None:
                frames = analyzer.analyze_sources(sources, self.config, progress)
            else:
                directory = _get_shard_directory(output.path)
                frames = analyze_resumably(
                    analyzer, sources, self.config, directory, self.ray_address, progress
                )
            stack.enter_context(closing(frames))
            if factories:
                frames = stack.enter_context(
                    closing(write_frames(frames, sources, self.config, factories))
                )
            results = record_results(frames, sources, record)
            results = self._report_results(results, record, on_result)
            if output is None:
                for _ in results:
                    pass
            else:
                with output.write_file() as partial_path:
                    write_results(partial_path, columns, results)
                write_run_record(output.final_path, record)
                _remove_shards(output.path)
        return record.statistics

    def find_unfinished_run(self) -> Path | None:
        """Return the directory in which an interrupted run has kept its finished work, if any."""
        directory = _get_shard_directory(self.output) if self.output else None
        return directory if directory and _has_finished_work(directory) else None

    def _get_journal_path(self, name: str) -> Path | None:
        return _get_shard_directory(self.output) / f".{name}" if self.output else None

    def _open_image_outputs(self, stack: ExitStack, sources: list[Source]) -> list[WriterFactory]:
        def open_tree(name: str, target: Path, is_file: bool) -> OutputTree:
            arguments = sources, self.overwrite, self._get_journal_path(name)
            return stack.enter_context(open_output_tree(target, is_file, *arguments))

        factories: list[WriterFactory] = []
        if self.annotate is not None:
            is_file = check_annotation_target(self.annotate, len(sources))
            factories.append(
                Annotator(open_tree("annotate", self.annotate, is_file), is_file).open_writer
            )
        if self.crops is not None:
            factories.append(partial(open_crop_writer, open_tree("crops", self.crops, False)))
        return factories

    def _reserve_table(self, stack: ExitStack) -> Reservation | None:
        if self.output is None:
            if self.resume or self.ray_address is not None:
                raise UsageError("`resume` and `ray_address` need a table to write: set `output`.")
            return None
        check_format(self.output)
        output = stack.enter_context(reserve_output(self.output, self.overwrite, self.inputs))
        stack.enter_context(reserve_run_record(self.output, self.overwrite))
        if self.resume:
            return output
        directory = _get_shard_directory(self.output)
        if _has_finished_work(directory) and not self.overwrite:
            raise UsageError(
                f"{directory} holds an unfinished run. Continue it with `resume`, or discard it "
                "with `overwrite`."
            )
        _remove_shards(self.output)

        def remove_unusable_shards(error_type: type[BaseException] | None, *_: object) -> None:
            targets = filter(None, (self.annotate, self.crops))
            has_images = any(path.is_file() for t in targets for path in (t, *t.rglob("*")))
            if error_type is UsageError or not (has_images or _has_finished_work(directory)):
                _remove_shards(output.path)

        stack.push(remove_unusable_shards)
        return output

    def _report_results(
        self,
        results: Iterable[FrameResult],
        record: RunRecord,
        on_result: Callable[[FrameResult], None],
    ) -> Iterator[FrameResult]:
        for result in results:
            on_result(result)
            yield result
        if not record.statistics.source_count:
            raise UsageError(f"No photo or video is in {', '.join(map(str, self.inputs))}.")


def write_results(path: Path, columns: Columns, results: Iterable[FrameResult]) -> None:
    rows = chain.from_iterable(map(iter_rows, results))
    write_rows(path, columns, rows)


def _get_shard_directory(table_path: Path) -> Path:
    return table_path.with_name(f".{table_path.name}.parts")


def _has_finished_work(directory: Path) -> bool:
    return any(path.is_file() for path in directory.rglob("[!.]*"))


def _remove_shards(table_path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(_get_shard_directory(table_path))
