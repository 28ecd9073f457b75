"""Identity embeddings and colors at a reduced rate, since they hardly change between frames."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from mien.media.frame import FrameSampler
from mien.pipeline.stages import FrameCrops
from mien.temporal.frames import FramePredictions
from mien.temporal.windowing import get_time_s
from mien.utils.typing import FloatArray

IDENTITY_RATE_HZ = 4.0
# A new track is matched to a person by its mean embedding, which needs every sample of this time.
_NEW_TRACK_S = 1.5


def schedule_embeddings(frames: Iterable[FrameCrops]) -> Iterator[FrameCrops]:
    """Set `embedding_mask`: all faces at each sample, and between samples only the new tracks."""
    for _, source_frames in groupby(frames, lambda frame: frame.result.source):
        sampler, start_s_by_track = FrameSampler(IDENTITY_RATE_HZ), dict[int, float]()
        for frame in source_frames:
            time_s, is_sampled = get_time_s(frame), sampler.should_sample(frame.time_s)
            start_s_by_track = {f.track: start_s_by_track.get(f.track, time_s) for f in frame.faces}
            ages_s = (time_s - start_s for start_s in start_s_by_track.values())
            yield replace(frame, embedding_mask=[is_sampled or s < _NEW_TRACK_S for s in ages_s])


def hold_embeddings(frames: Iterable[FramePredictions]) -> Iterator[FramePredictions]:
    """Fill in place each embedding that was skipped, and so is 0, with its track's previous one."""
    previous_by_track: dict[int, FloatArray] = {}
    for frame in frames:
        if frame.faces:
            embeddings = frame.predictions.data["embedding"]
            by_track = dict(zip((face.track for face in frame.faces), embeddings, strict=True))
            for track, embedding in by_track.items():
                if track in previous_by_track and not embedding.any():
                    embedding[:] = previous_by_track[track]
            previous_by_track = by_track
        yield frame


def hold_colors(frames: Iterable[FramePredictions]) -> Iterator[FramePredictions]:
    """Give a face without colors those of its previous frame. Matching penalizes missing colors."""
    previous_by_track: dict[int, FloatArray | None] = {}
    for frame in frames:
        faces = [
            face._replace(colors=previous_by_track.get(face.track)) if face.colors is None else face
            for face in frame.faces
        ]
        previous_by_track = {face.track: face.colors for face in faces}
        yield replace(frame, faces=faces)
