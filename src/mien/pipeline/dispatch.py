"""Analysis of a list of sources: long videos in segments, and all others whole."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby

from mien.media.sources import Source
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.seams import SegmentJoiner
from mien.pipeline.segment_runner import SegmentRunner
from mien.pipeline.segments import Predictor, plan_segments, predict_segment
from mien.results import FrameResult
from mien.temporal.frames import FramePredictions
from mien.utils.progress import ProgressCallback


def dispatch_sources(
    predictor: Predictor,
    sources: Sequence[Source],
    config: AnalysisConfig,
    progress: ProgressCallback,
    workers: int | None = None,
    runner: SegmentRunner | None = None,
) -> Generator[FrameResult]:
    """Stream the results of `sources`. By default, segments run on `workers` threads."""
    config.select_attributes(predictor.model.attributes)  # Raises before the first result.
    worker_count = workers or predictor.workers
    segment_runner = runner or SegmentRunner(partial(predict_segment, predictor), worker_count)
    done_count = 0

    def report_progress(task: str, completed: float, total: float | None, note: str = "") -> None:
        progress(task, done_count + completed, len(sources), note)

    def predict_video(source: Source) -> Generator[FramePredictions]:
        with closing(plan_segments(source, config, predictor.model.crop_context_s)) as segments:
            if (first_segment := next(segments, None)) is None:
                yield from predictor.predict_sources([source], config, report_progress, workers)
                return
            joiner = SegmentJoiner(source.name, config)
            messages = segment_runner.run_segments(
                source,
                config,
                chain([first_segment], segments),
                lambda: report_progress("Analyzing", joiner.fraction, 1, source.name),
            )
            with closing(messages):
                yield from joiner.iter_frames(messages)
            report_progress("Analyzing", 1, 1)

    def predict_all() -> Generator[FramePredictions]:
        nonlocal done_count
        for may_be_videos, group in groupby(sources, Source.may_be_video):
            if may_be_videos:
                for source in group:
                    yield from predict_video(source)
                    done_count += 1
            else:
                images = list(group)
                yield from predictor.predict_sources(images, config, report_progress, workers)
                done_count += len(images)

    def iter_results() -> Generator[FrameResult]:
        with closing(predict_all()) as frames:
            for _, group in groupby(frames, lambda frame: frame.result.source):
                yield from predictor.postprocess_frames(group, config)

    return iter_results()
