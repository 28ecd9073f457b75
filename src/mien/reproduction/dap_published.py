"""The protocols and results of the 3DCNN-DAP paper. Results are percentages."""

from dataclasses import dataclass

from mien.datasets.readers import ckplus, fera, mmi


@dataclass(frozen=True, slots=True)
class PublishedResults:
    """`folds` is None for leave-one-subject-out cross-validation.

    Each run lists its recall for each of `classes`, then the mean recall, then the accuracy.
    """

    tables: tuple[int, int]
    folds: int | None
    classes: tuple[str, ...]
    runs: dict[str, tuple[float, ...]]
    other_methods: str = ""


RESULTS_BY_DATASET = {
    ckplus.NAME: PublishedResults(
        (3, 4),
        15,
        ("anger", "contempt", "disgust", "fear", "happiness", "sadness", "surprise"),
        {
            "hog3d": (84.4, 77.8, 94.9, 68.0, 100, 75.0, 98.8, 85.6, 90.8),
            "lbp-top": (82.2, 77.8, 91.5, 72.0, 98.6, 57.1, 97.6, 82.4, 88.1),
            "3dcnn": (77.8, 61.1, 96.6, 60.0, 95.7, 57.1, 97.6, 78.0, 85.9),
            "dap": (91.1, 66.7, 96.6, 80.0, 98.6, 85.7, 96.4, 87.9, 92.4),
        },
        "CLM, AAM, HMM and ITBN",
    ),
    mmi.NAME: PublishedResults(
        (5, 6),
        20,
        ("anger", "disgust", "fear", "happiness", "sadness", "surprise"),
        {
            "hog3d": (61.3, 53.1, 39.3, 78.6, 43.8, 55.0, 55.2, 56.6),
            "lbp-top": (58.1, 56.3, 53.6, 78.6, 46.9, 50.0, 57.2, 58.1),
            "3dcnn": (58.1, 21.9, 25.0, 83.3, 53.1, 62.5, 50.7, 53.2),
            "dap": (64.5, 62.5, 50.0, 85.7, 53.1, 57.5, 62.2, 63.4),
        },
        "HMM and ITBN",
    ),
    fera.NAME: PublishedResults(
        (7, 8),
        None,
        ("anger", "fear", "joy", "sadness", "relief"),
        {
            "hog3d": (43.8, 33.3, 74.2, 54.8, 48.4, 50.9, 51.0),
            "lbp-top": (59.4, 40.0, 35.5, 61.3, 61.2, 51.5, 51.6),
            "3dcnn": (34.4, 26.7, 64.5, 51.6, 54.8, 46.4, 46.5),
            "dap": (50.0, 58.1, 73.3, 51.6, 48.4, 56.3, 56.1),
        },
    ),
}
