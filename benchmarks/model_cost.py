"""The file size of each model, and its CPU time per face on one thread, in batches of 16.

python -m benchmarks.model_cost MODEL [MODEL ...]
"""

import argparse
import time

import numpy as np

from benchmarks.attributes import GraphRunner

CROP_COUNT, ROUND_COUNT = 64, 25


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    times_ms = {GraphRunner(model): [] for model in parser.parse_args().models}
    # The models alternate, so that a change in the machine's load affects all of them.
    for _ in range(ROUND_COUNT):
        for runner, values in times_ms.items():
            size = runner.spec.crop.size
            crops = np.random.default_rng(0).integers(
                256, size=(CROP_COUNT, size, size), dtype="u1"
            )
            start_s = time.thread_time()
            runner.predict_crops(crops)
            values.append(1000 * (time.thread_time() - start_s) / CROP_COUNT)
    for runner, values in times_ms.items():
        size_mb = runner.path.stat().st_size / 1e6
        print(
            f"{runner.path}: {size_mb:.1f} MB; {np.median(values):.2f} ms, best {min(values):.2f}"
        )


if __name__ == "__main__":
    main()
