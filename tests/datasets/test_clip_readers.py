import numpy as np
import pytest
from support.builders import create_blank_image, load_astronaut, save_image, write_clip
from support.clip_builders import create_patched_frames, write_ck_sequence, write_patched_clip

from mien.core.geometry import CropSpec
from mien.datasets.dataset import NAMED_APEXES, Apex
from mien.datasets.face_cache import CropCache
from mien.datasets.loading import load_dataset
from mien.datasets.track_cache import TrackCache
from mien.errors import DatasetError

CROP = CropSpec(64, 1.1)


def create_files(root, *names, content=""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def list_annotations(dataset):
    return sorted((sample.label, sample.subject) for sample in dataset.samples)


def test_image_directory_is_a_clip_only_if_clips_are_requested(tmp_path):
    create_files(
        tmp_path, "nod/a/f10.png", "nod/a/f2.png", "nod/b.mp4", "wink/c/d.MOV", "wink/e.gif"
    )
    images, clips = load_dataset(tmp_path), load_dataset(tmp_path, apex="last")
    assert (images.sample_unit, len(images.samples), len(images.notes)) == ("picture", 3, 1)
    files = [[file.name for file in sample.source.files] for sample in clips.samples]
    assert files == [["f2.png", "f10.png"], ["b.mp4"], ["d.MOV"], ["e.gif"]]
    assert (clips.sample_unit, {sample.apex for sample in clips.samples}) == (
        "clip",
        {NAMED_APEXES["last"]},
    )


def test_video_only_directories_load_as_clips(tmp_path):
    create_files(tmp_path, "nod/a.mp4", "wink/b.avi")
    assert list_annotations(load_dataset(tmp_path)) == [("nod", None), ("wink", None)]


def test_apex_column_accepts_frames_seconds_and_keywords(tmp_path):
    create_files(tmp_path, "a.mp4", "b.mp4", "c/1.png", "c/2.png", "d.mp4")
    rows = "path;label;apex\na.mp4;x;12\nb.mp4;y;1,5 s\nc;x;Last\nd.mp4;y;\n"
    create_files(tmp_path, "t.csv", content=rows)
    apexes = [sample.apex for sample in load_dataset(tmp_path, apex="middle").samples]
    assert apexes == [
        Apex(12, "frame"),
        Apex(1.5, "s"),
        NAMED_APEXES["last"],
        NAMED_APEXES["middle"],
    ]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        *((f"a.mp4,x,{apex}", "apex") for apex in ("1.5", "-1", "soon", "infs")),
        ("c,x,", "directory"),
    ],
)
def test_invalid_clip_row_reports_line_number(tmp_path, row, expected_message):
    create_files(tmp_path, "a.mp4", "c/notes.txt")
    create_files(tmp_path, "t.csv", content=f"path,label,apex\n{row}\n")
    with pytest.raises(DatasetError, match=f"line 2: .*{expected_message}"):
        load_dataset(tmp_path)


def test_ck_plus_reads_labeled_sequences(tmp_path):
    for name, code in (("S005_001", 3), ("S010_002", 7), ("S010_003", None)):
        write_ck_sequence(tmp_path / "wrapper", name, code, [create_blank_image(8, 8)] * 3)
    dataset = load_dataset(tmp_path)
    assert (dataset.name, list_annotations(dataset)) == (
        "CK+",
        [("disgust", "S005"), ("surprise", "S010")],
    )
    assert dataset.samples[0].apex == NAMED_APEXES["last"]
    assert "not used: 1" in dataset.notes[0]
    assert [frame.time_s for frame in dataset.samples[0].source.iter_frames()] == [
        0,
        1 / 30,
        2 / 30,
    ]
    write_ck_sequence(tmp_path / "wrapper", "S011_001", 1, [])
    assert load_dataset(tmp_path).notes[1] == "Sequences with no frames, not used: 1."
    with pytest.raises(DatasetError, match="not its frames"):
        load_dataset(tmp_path / "wrapper" / "Emotion")
    next(tmp_path.rglob("*_emotion.txt")).write_text("9")
    with pytest.raises(DatasetError, match="1 to 7"):
        load_dataset(tmp_path)


def test_mmi_rotates_clip_upright(tmp_path, detector):
    for session, code in (("1", 4), ("2", 9)):
        directory = tmp_path / "Sessions" / session
        create_files(directory, "session.xml", content='<session><subject id="7"/></session>')
        tag = f'<ActionUnitCoding><Metatag Name="Emotion" Value="{code}"/></ActionUnitCoding>'
        create_files(directory, f"S007-{session}.xml", content=tag)
        write_clip(
            directory / f"S007-{session}.avi", [np.rot90(load_astronaut())] * 5, codec="mpeg4"
        )
    dataset = load_dataset(tmp_path)
    assert (dataset.name, list_annotations(dataset), len(dataset.notes)) == (
        "MMI",
        [("happiness", "7")],
        1,
    )
    tracks = TrackCache(dataset.samples, CROP, 12.5, detector)
    assert (tracks.read_track(0).quarter_turns, tracks.apexes_s) == (3, [pytest.approx(0.08)])
    create_files(tmp_path, "Sessions/1/session.xml", content="<session")
    with pytest.raises(DatasetError, match="XML"):
        load_dataset(tmp_path)


def test_mmi_skips_profile_clips(tmp_path):
    tag = '<ActionUnitCoding><Metatag Name="Emotion" Value="1"/></ActionUnitCoding>'
    sessions = {1: {"S001-001": 0}, 2: {"S002-001": 1}, 3: {"S003-001": 2, "S003-002": 1}}
    for session, views in sessions.items():
        directory = tmp_path / "Sessions" / str(session)
        tracks = "".join(
            f'<track filename="{name}.avi" view="{view}"/>' for name, view in views.items()
        )
        create_files(directory, "session.xml", content=f"<session>{tracks}</session>")
        for name in views:
            create_files(directory, f"{name}.avi", f"{name}.xml", content=tag)
    dataset = load_dataset(tmp_path)
    assert list_annotations(dataset) == [("anger", "S001"), ("anger", "S003")]
    assert dataset.notes == ("Clips in profile, not used: 2.",)


def test_crema_d_skips_documented_faulty_clips(tmp_path):
    faulty_names = ["1064_IEO_DIS_MD", "1064_TIE_SAD_XX", "1076_MTI_NEU_XX", "1076_MTI_SAD_XX"]
    create_files(
        tmp_path / "VideoFlash", "1076_MTI_HAP_XX.flv", *(f"{name}.flv" for name in faulty_names)
    )
    dataset = load_dataset(tmp_path)
    assert list_annotations(dataset) == [("happiness", "1076")]
    assert dataset.notes == (f"Faulty clips, not used: {', '.join(faulty_names)}.",)


def test_fera_reads_subjects_from_table(tmp_path):
    for name, label in (("train_001", "Joy\r\n"), ("train_002", "relief")):
        create_files(
            tmp_path, f"training/{name}/{name}.avi", f"training/{name}/emotion.dat", content=label
        )
    assert "subjects.csv" in load_dataset(tmp_path).notes[0]
    create_files(tmp_path, "subjects.csv", content="clip,subject\ntrain_001,a\ntrain_002.avi,b\n")
    assert list_annotations(load_dataset(tmp_path)) == [("joy", "a"), ("relief", "b")]
    create_files(tmp_path, "training/train_001/units.dat", "training/train_003/train_003.avi")
    dataset = load_dataset(tmp_path)
    assert (len(dataset.samples), dataset.notes) == (2, ("Clips with no label, not used: 1.",))
    create_files(tmp_path, "subjects.csv", content="clip,subject\ntrain_001,a\ntrain_002,NA\n")
    with pytest.raises(DatasetError, match="train_002"):
        load_dataset(tmp_path)


def test_ravdess_deduplicates_trials(tmp_path):
    names = ("01-01-03-01-01-01-01.mp4", "02-01-03-01-01-01-01.mp4", "02-01-02-01-01-01-24.mp4")
    create_files(tmp_path / "Actor_01", *names, "03-01-05-01-01-01-01.wav")
    assert list_annotations(load_dataset(tmp_path)) == [("calm", "24"), ("happiness", "01")]


def test_crema_d_rejects_lfs_pointers(tmp_path):
    create_files(tmp_path, "VideoFlash/1001_DFA_ANG_XX.flv", "VideoFlash/1002_IEO_FEA_HI.flv")
    assert list_annotations(load_dataset(tmp_path)) == [("anger", "1001"), ("fear", "1002")]
    pointer = "version https://git-lfs.github.com/spec/v1\n"
    create_files(tmp_path, "VideoFlash/1001_DFA_ANG_XX.flv", content=pointer)
    with pytest.raises(DatasetError, match="Git LFS"):
        load_dataset(tmp_path)


def test_missing_apex_is_estimated_and_cropped(tmp_path, detector):
    intensities = np.interp(np.arange(30), (4, 20, 26), (0, 1, 0))
    write_patched_clip(tmp_path / "clips/x/a.mp4", "bars", intensities=intensities)
    for name, intensity in (("peak", 1), ("rest", 0)):
        save_image(tmp_path / f"stills/x/{name}.png", create_patched_frames("bars", [intensity])[0])
    clips, images = (load_dataset(tmp_path / name).samples for name in ("clips", "stills"))
    assert TrackCache(clips, CROP, 12.5, detector).apexes_s == [pytest.approx(0.8, abs=0.1)]
    clip_crop, apex_crop, neutral_crop = (
        CropCache(clips + images, CROP, detector).read_crops(range(3)).astype(float)
    )
    assert np.abs(clip_crop - apex_crop).mean() < np.abs(clip_crop - neutral_crop).mean()


def test_unusable_clips_report_errors(tmp_path, detector):
    write_patched_clip(tmp_path / "a.mp4", "bars", intensities=[0, 1])
    write_clip(tmp_path / "b.mp4", [create_blank_image()] * 2)
    create_files(tmp_path, "c.mp4", content="not video")
    create_files(tmp_path, "t.csv", content="path,label,apex\na.mp4,x,50\nb.mp4,x,\nc.mp4,x,\n")
    late_apex, no_face, corrupt = TrackCache(
        load_dataset(tmp_path).samples, CROP, 12.5, detector
    ).extractions
    assert "past its end" in late_apex.error
    assert (no_face.face, no_face.error) == (None, None)
    assert "c.mp4" in corrupt.error
