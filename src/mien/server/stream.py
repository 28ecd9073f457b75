"""The live WebSocket endpoint: receives images and returns rows, dropping frames under load."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from queue import SimpleQueue

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.websockets import WebSocketState

from mien.errors import MienError
from mien.media.frame import FrameSampler
from mien.media.sources import Source
from mien.pipeline.analyzer import Analyzer
from mien.results import FrameResult
from mien.server.errors import JobError, create_storage_error
from mien.server.job_queue import Job
from mien.server.parameters import LiveConfigDependency, ServiceDependency
from mien.tables.schema import Row

DESCRIPTION = """\
The WebSocket `/api/live` accepts camera frames, one JPEG or PNG per binary message. Its first \
message is `{"job": ID}`. Each response is `{"received": N, "dropped": N, "rows": [...]}`, or \
has `error` instead of `rows`; `received` is the zero-based index of the frame. Of the frames \
that arrive during the analysis of another, only the latest is kept. After the stream closes, \
the job is `done` and has the complete table and a run record. The query parameters `fps`, \
`cropped`, `smooth_s` and `landmarks` apply; `rows` is empty for a frame that `fps` skips."""

_SOURCE_NAME = "camera"
_CLOSE_CODE_TRY_AGAIN_LATER = 1013

router = APIRouter(prefix="/api")


@dataclass(frozen=True, slots=True)
class _ReceivedFrame:
    index: int
    received_at_s: float
    image_bytes: bytes


@router.websocket("/live")
async def handle_live_stream(
    socket: WebSocket, service: ServiceDependency, config: LiveConfigDependency
) -> None:
    await socket.accept()
    try:
        job = service.jobs.create_job(_SOURCE_NAME, config)
    except JobError as error:
        await socket.close(_CLOSE_CODE_TRY_AGAIN_LATER, str(error))
        return
    job.status.state = "running"
    frame_queue: asyncio.Queue[_ReceivedFrame | None] = asyncio.Queue(1)
    receiver_task = asyncio.create_task(_receive_frames(socket, frame_queue))
    job_error = None
    try:
        with _open_table(job) as append_result, suppress(WebSocketDisconnect):
            await socket.send_json({"job": job.status.id})
            await _process_frames(socket, frame_queue, service.analyzer, job, append_result)
            if not receiver_task.done():
                await socket.close()
    except OSError as error:
        job_error = create_storage_error(error)
    finally:
        receiver_task.cancel()
        job.finish(job_error)


@contextmanager
def _open_table(job: Job) -> Iterator[Callable[[FrameResult], list[Row]]]:
    """Yield a function that appends one result to `job.table` and returns its rows."""
    results: SimpleQueue[FrameResult | None] = SimpleQueue()
    appended = job.table.append_source(Source(_SOURCE_NAME, b""), iter(results.get, None))

    def append_result(result: FrameResult) -> list[Row]:
        results.put(replace(result, source=_SOURCE_NAME))
        job.status.frames += 1
        return next(appended)[1]

    try:
        yield append_result
    finally:
        results.put(None)
        next(appended, None)


async def _receive_frames(
    socket: WebSocket, frame_queue: asyncio.Queue[_ReceivedFrame | None]
) -> None:
    """Keep only the latest frame in `frame_queue`. None in the queue marks the disconnection."""
    index, is_connected = 0, True
    while is_connected:
        message = await socket.receive()
        is_connected = message["type"] == "websocket.receive"
        if frame_queue.full():
            frame_queue.get_nowait()
        frame = _ReceivedFrame(index, time.perf_counter(), message.get("bytes") or b"")
        frame_queue.put_nowait(frame if is_connected else None)
        index += 1


async def _process_frames(
    socket: WebSocket,
    frame_queue: asyncio.Queue[_ReceivedFrame | None],
    analyzer: Analyzer,
    job: Job,
    append_result: Callable[[FrameResult], list[Row]],
) -> None:
    config = job.table.config
    session = analyzer.session(
        cropped=config.cropped, smooth_s=config.smooth_s, landmarks=config.landmarks
    )
    sampler = FrameSampler(config.fps)
    processed_count, start_time_s = 0, None
    while (frame := await frame_queue.get()) is not None and not job.is_cancelled:
        start_time_s = start_time_s or frame.received_at_s
        response: dict[str, object] = {
            "received": frame.index,
            "dropped": frame.index - processed_count,
        }
        try:
            time_s = round(frame.received_at_s - start_time_s, 6)
            result = await asyncio.to_thread(session.push, frame.image_bytes, time_s)
        except MienError as error:
            response["error"] = str(error)
        else:
            response["rows"] = append_result(result) if sampler.should_sample(time_s) else []
        processed_count += 1
        if socket.client_state is WebSocketState.CONNECTED:
            await socket.send_json(response)
