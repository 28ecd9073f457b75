"""Query parameters and dependencies that the HTTP routes and the live stream share."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Depends, Query
from fastapi.requests import HTTPConnection

from mien.errors import UsageError
from mien.pipeline.analyzer import Analyzer
from mien.pipeline.config import DEFAULT_SMOOTH_S, AnalysisConfig
from mien.server.config import ServerSettings
from mien.server.job_queue import JobQueue


@dataclass(frozen=True, slots=True)
class Service:
    analyzer: Analyzer
    jobs: JobQueue
    settings: ServerSettings


async def _get_service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


ServiceDependency = Annotated[Service, Depends(_get_service)]


async def _parse_live_config(
    service: ServiceDependency,
    fps: Annotated[
        float | None, Query(description="Frames to report per second. Default: all.")
    ] = None,
    cropped: Annotated[bool, Query(description="The input is a pre-cropped face.")] = False,
    smooth_s: Annotated[float, Query(description="Smoothing width in seconds.")] = DEFAULT_SMOOTH_S,
    landmarks: Annotated[bool, Query(description="Add the 68 facial landmarks.")] = False,
) -> AnalysisConfig:
    config = AnalysisConfig(fps=fps, cropped=cropped, smooth_s=smooth_s, landmarks=landmarks)
    # Raises for an output that the model lacks, before any upload is read.
    config.select_attributes(service.analyzer.model.attributes)
    return config


LiveConfigDependency = Annotated[AnalysisConfig, Depends(_parse_live_config)]


async def _parse_config(
    config: LiveConfigDependency,
    baseline_s: Annotated[
        float, Query(description="Seconds at each track's start for its neutral baseline.")
    ] = 0.0,
    scan_every_frame: Annotated[
        bool, Query(description="Run full-frame detection on every frame.")
    ] = False,
    stream: Annotated[int | None, Query(description="Zero-based video stream index.")] = None,
    start_s: Annotated[
        float, Query(description="Skip a video's frames before this time. Times stay the file's.")
    ] = 0.0,
    end_s: Annotated[float | None, Query(description="Skip its frames from this time on.")] = None,
    region: Annotated[
        str | None,
        Query(description="`X,Y,WIDTH,HEIGHT` in pixels: look for faces only there."),
    ] = None,
    max_faces: Annotated[
        int | None, Query(description="Report only this many faces per frame, the largest.")
    ] = None,
) -> AnalysisConfig:
    return replace(
        config,
        baseline_s=baseline_s,
        scan_every_frame=scan_every_frame,
        stream=stream,
        start_s=start_s,
        end_s=end_s,
        region=None if region is None else _parse_region(region),
        max_faces=max_faces,
    )


def _parse_region(text: str) -> tuple[int, int, int, int]:
    try:
        x, y, width, height = map(int, text.split(","))
    except ValueError:
        raise UsageError(
            f"`region` must be four integers X,Y,WIDTH,HEIGHT, got {text!r}."
        ) from None
    return x, y, width, height


ConfigDependency = Annotated[AnalysisConfig, Depends(_parse_config)]
