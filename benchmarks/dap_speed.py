"""3DCNN-DAP's fast path against the dense, segment-by-segment form, in CPU time on one thread.

python benchmarks/dap_speed.py
"""

import time
from collections.abc import Callable

import torch

from mien.inference.model import Model
from mien.models.dap import Dap, compute_squared_error
from mien.training.clip_dataset import SEGMENTS_PER_RUN
from mien.training.devices import create_autocast
from mien.utils.formatting import format_markdown_table

BATCH_SIZE = 4
STREAM_FRAME_COUNT = 48


def measure_min_ms(step: Callable[[], object], segment_count: int) -> float:
    times_s = []
    for _ in range(3):
        started_s = time.process_time()
        step()
        times_s.append(time.process_time() - started_s)
    return 1000 * min(times_s) / segment_count


def main() -> None:
    torch.set_num_threads(1)
    model = Model("dap")
    network = Dap(len(model.spec.classes), model.spec.temporal, "published")
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 1e-6, momentum=0.9, fused=True)
    sequences = torch.randint(
        256, (BATCH_SIZE, SEGMENTS_PER_RUN + network.frame_count - 1, 64, 64), dtype=torch.uint8
    )
    segments = sequences.unfold(1, network.frame_count, 1).movedim(-1, 2).flatten(0, 1)

    def run_optimizer_step(forward, crops) -> None:
        optimizer.zero_grad()
        with create_autocast(network, "cpu"):
            scores = forward(crops)
        compute_squared_error(scores, torch.zeros_like(scores)).backward()
        optimizer.step()

    def forward_dense(segments):
        _, d5 = network.compute_part_maps(segments)
        return network.forward_head(network.flatten_maps(network.crop_windows(d5)))

    stream = torch.randint(256, (STREAM_FRAME_COUNT, 64, 64), dtype=torch.uint8).numpy()
    times_s = torch.arange(STREAM_FRAME_COUNT).numpy() / model.spec.temporal.rate_hz
    timings_ms = {
        "Training: dense segments; shared runs, near the anchors": (
            measure_min_ms(lambda: run_optimizer_step(forward_dense, segments), len(segments)),
            measure_min_ms(lambda: run_optimizer_step(network, sequences), len(segments)),
        ),
        "ONNX Runtime, near the anchors: single segments; a stream": (
            measure_min_ms(lambda: model.predict(stream), STREAM_FRAME_COUNT),
            measure_min_ms(lambda: model.predict_track(stream, times_s), STREAM_FRAME_COUNT),
        ),
    }
    rows = [
        [name, f"{dense_ms:.1f}", f"{fast_ms:.1f}", f"{dense_ms / fast_ms:.1f}"]
        for name, (dense_ms, fast_ms) in timings_ms.items()
    ]
    print(
        format_markdown_table("Milliseconds per segment", ["Task", "Dense", "Fast", "Ratio"], rows)
    )


if __name__ == "__main__":
    main()
