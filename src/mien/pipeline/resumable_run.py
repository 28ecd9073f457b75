"""An analysis that keeps its finished shards and segments, on this machine or on a Ray cluster."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from mien.media.sources import Source
from mien.pipeline.analyzer import Analyzer
from mien.pipeline.config import AnalysisConfig
from mien.pipeline.dispatch import dispatch_sources
from mien.pipeline.recording import create_run_record
from mien.pipeline.segment_runner import SegmentFunction, SegmentRunner
from mien.pipeline.segment_store import SegmentStore
from mien.pipeline.segments import is_split, predict_segment
from mien.pipeline.shard_keys import compute_run_key
from mien.pipeline.shards import Shard, encode_result, plan_shards, run_shards
from mien.results import FrameResult
from mien.utils.progress import ProgressCallback


def analyze_resumably(
    analyzer: Analyzer,
    sources: list[Source],
    config: AnalysisConfig,
    directory: Path,
    ray_address: str | None,
    progress: ProgressCallback,
) -> Generator[FrameResult]:
    """Stream what `Analyzer.analyze_sources` does, reusing the work that `directory` holds."""
    run_key = compute_run_key(create_run_record(analyzer, config))
    shards = plan_shards(sources, directory, run_key)
    pending = [shard for shard in shards if not shard.is_reusable()]
    with ExitStack() as stack:
        cluster, worker_count = None, analyzer.workers
        predict: SegmentFunction = partial(predict_segment, analyzer)
        if ray_address is not None:
            from mien.pipeline.ray_executor import connect_cluster

            cluster = stack.enter_context(connect_cluster(ray_address, analyzer, config))
            predict, worker_count = cluster.predict_segment, cluster.worker_count
        store = SegmentStore(predict, directory, run_key)
        runner = SegmentRunner(store.predict_segment, worker_count)
        # With few shards, each has to keep the cores busy by itself.
        workers_per_shard = 1 if len(pending) > 2 * analyzer.workers else analyzer.workers

        def is_remote(shard: Shard) -> bool:
            """Of a split video only the segments are remote, and this process joins them."""
            source, *others = shard.sources
            context_s = analyzer.model.crop_context_s
            return cluster is not None and (bool(others) or not is_split(source, config, context_s))

        def analyze_shard(shard: Shard, progress: ProgressCallback) -> Generator[FrameResult]:
            arguments = shard.sources, config, progress, workers_per_shard, runner
            return dispatch_sources(analyzer, *arguments)

        def write_shard(shard: Shard, progress: ProgressCallback) -> None:
            if cluster and is_remote(shard):
                shard.write_lines(cluster.analyze_shard(shard.sources, config, progress))
            else:
                with closing(analyze_shard(shard, progress)) as results:
                    shard.write_lines(map(encode_result, results))
            for source in filter(Source.may_be_video, shard.sources):
                store.remove_segments(source)

        if len(shards) == len(pending) == 1 and not is_remote(shards[0]):
            # A single shard would be complete only when the table is.
            yield from analyze_shard(shards[0], progress)
            return
        completed = run_shards(pending, write_shard, worker_count, progress)
        stack.enter_context(closing(completed))
        pending_paths = {shard.path for shard in pending}
        for shard in shards:
            yield from (next(completed) if shard.path in pending_paths else shard).read_results()
