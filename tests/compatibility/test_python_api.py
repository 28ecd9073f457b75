"""Documented Python names. They are strings, so that a refactoring tool cannot rename them."""

import inspect
from annotationlib import Format
from operator import attrgetter
from pkgutil import resolve_name

import pytest
from support.builders import save_image

import mien

# The keyword parameters of each name.
DOCUMENTED_NAMES = {
    "mien": {
        "analyze": "source",
        "Analyzer": "model",
        "Analyzer.analyze": "source",
        "Analyzer.session": "",
        **dict.fromkeys(("Box", "Face", "FrameResult"), ""),
        **dict.fromkeys(
            ("DatasetError", "MediaError", "MienError", "ModelError", "UsageError"), ""
        ),
    },
    "mien.tables": {
        **dict.fromkeys(("to_dataframe", "table_of"), "results"),
        **dict.fromkeys(("Episode", "Table", "read_people"), ""),
        "read_table": "path",
        "find_episodes": "table thresholds",
        "Thresholds": "min_peak",
        "summarize": "table",
    },
    "mien.report": {
        **dict.fromkeys(("plot_training", "plot_calibration", "check_page"), ""),
        **dict.fromkeys(("plot_confusion", "plot_views"), "score"),
        "plot_timeline": "table source track",
        "plot_distribution": "table",
        "write_report": "table path",
        "write_training_report": "trained path",
        "write_evaluation_report": "score path title",
    },
    "mien.datasets.loading": {"load_dataset": "path"},
    "mien.evaluation.scoring": {"evaluate": "data model split"},
    "mien.training.settings": {"Options": "epochs"},
    "mien.training.trainer": {"train": "data options"},
    "mien.explanation.figures": {"explain": "source track time_s", "explain_model": ""},
}
KEYWORDS = {
    f"{module}:{name}": keywords.split()
    for module, names in DOCUMENTED_NAMES.items()
    for name, keywords in names.items()
}
FACE_FIELDS = (
    "track expression yaw_deg probabilities parts face_score confidence intensity quality "
    "raw_intensity raw_probabilities box.x box.y box.width box.height"
)


@pytest.mark.parametrize("name", KEYWORDS)
def test_name_imports_and_accepts_keywords(name):
    target = resolve_name(name)
    assert callable(target)
    if KEYWORDS[name]:
        signature = inspect.signature(target, annotation_format=Format.FORWARDREF)
        signature.bind_partial(**dict.fromkeys(KEYWORDS[name]))


def test_landmark_order_is_preserved():
    assert resolve_name("mien.results:PARTS") == (
        *("left_brow_outer", "left_brow_inner", "right_brow_inner", "right_brow_outer"),
        *("left_eye_outer", "left_eye_inner", "right_eye_inner", "right_eye_outer"),
        *("nose_tip", "mouth_left", "mouth_right", "upper_lip", "lower_lip"),
    )


def test_analysis_keywords_and_result_fields_are_preserved(analyzer, portrait):
    options = {
        "fps": 5,
        "cropped": False,
        "smooth_s": 0.3,
        "baseline_s": 0,
        "scan_every_frame": True,
    }
    (photo_result,) = mien.analyze(portrait, **options)
    session_result = analyzer.session().push(portrait, 1.5)
    get_fields = attrgetter("frame", "time_s", "status", "error")
    assert get_fields(photo_result) == (0, None, "ok", None)
    assert get_fields(session_result) == (0, 1.5, "ok", None)
    for result in (photo_result, session_result):
        source, (face,) = attrgetter("source", "faces")(result)
        assert isinstance(source, str)
        assert None not in attrgetter(*FACE_FIELDS.split())(face)


def test_temporal_model_members_are_preserved(portrait):
    context_s, predict_track = attrgetter("context_s", "predict_track")(mien.Analyzer("dap").model)
    crops = portrait[None, 60:188:2, 64:192:2, 1].repeat(2, axis=0)
    assert context_s > 0
    assert predict_track(crops=crops, times_s=[0, 0.1]).probabilities.shape == (2, 7)


def test_evaluation_fields_are_preserved(portrait, tmp_path):
    save_image(tmp_path / "happiness" / "a.png", portrait)
    dataset = resolve_name("mien.datasets.loading:load_dataset")(tmp_path)
    score = resolve_name("mien.evaluation.scoring:evaluate")(dataset, "mien")
    accuracy, calibration = attrgetter("accuracy", "calibration")(score)
    assert accuracy == 1
    assert calibration is not None


def test_episode_fields_are_preserved():
    intensities = [0] * 10 + [0.3, 0.6, 0.9, 0.6, 0.3] + [0] * 10
    results = [
        mien.FrameResult("a", index, index / 5, (create_face(intensity),))
        for index, intensity in enumerate(intensities)
    ]
    table = resolve_name("mien.tables:table_of")(results)
    (episode,) = resolve_name("mien.tables:find_episodes")(table)
    assert attrgetter("expression", "course.apex_s")(episode) == ("happiness", pytest.approx(2.4))


def create_face(intensity):
    probabilities = {"neutral": 1 - intensity, "happiness": intensity}
    return mien.Face(
        0, mien.Box(0, 0, 50, 50), 0.9, {"probabilities": probabilities, "intensity": intensity}
    )
