import gzip
import unicodedata
from collections import Counter

import numpy as np
import pytest
from support.builders import MESH, write_mesh_scan
from support.dataset_files import VOTES, build_fer_table, create_files

from mien import DatasetError, MediaError
from mien.core.labels import match_classes
from mien.datasets.loading import load_dataset


def list_annotations(dataset):
    return [
        (sample.label, sample.subject, sample.view_deg, sample.split) for sample in dataset.samples
    ]


def test_kdef_parses_subject_view_and_misnamed_files(tmp_path):
    names = ["AF01/AF01AFFL.JPG", "AF31/AF31V.JPG", "AM31/AM31H.JPG", "BF01/bf01nes.jpg"]
    create_files(tmp_path / "wrapper" / "KDEF", *names, "AF01/Thumbs.db", "AF01/._AF01AFFL.JPG")
    dataset = load_dataset(create_files(tmp_path, "wrapper/AKDEF/FNES.JPG"))
    assert (dataset.name, dataset.classes) == ("KDEF", ("neutral", "surprise", "sadness", "fear"))
    assert list_annotations(dataset) == [
        ("fear", "F01", -90, None),
        ("sadness", "F31", -45, None),
        ("surprise", "M31", 45, None),
        ("neutral", "F01", 0, None),
    ]


def test_kdef_images_in_class_directories_use_directory_labels(tmp_path):
    dataset = load_dataset(create_files(tmp_path, "grin/AF01HAS.JPG", "other/AF01NES.JPG"))
    assert [sample.label for sample in dataset.samples] == ["grin", "other"]


def test_kdef_images_in_split_directories_keep_subjects(tmp_path):
    dataset = load_dataset(create_files(tmp_path, "test/AF05HAS.JPG", "train/AF01NES.JPG"))
    assert list_annotations(dataset) == [
        ("happiness", "F05", 0, "test"),
        ("neutral", "F01", 0, "train"),
    ]


def test_london_parses_label_subject_and_view(tmp_path):
    create_files(
        tmp_path, "x/neutral_left_profile/001_01.jpg", "x/Smiling_Right_3quarter/012_09.JPG"
    )
    assert list_annotations(load_dataset(tmp_path)) == [
        *(("neutral", "001", -90, None), ("happiness", "012", 45, None))
    ]


def test_fer2013_reads_reordered_columns_from_gzip(tmp_path):
    text = build_fer_table("{label}, {usage}, {pixels}", "emotion, Usage, pixels")
    (tmp_path / "icml_face_data.csv.gz").write_bytes(gzip.compress(text.encode()))
    dataset = load_dataset(tmp_path)
    assert [
        (sample.label, sample.split, int(sample.source[47, 47]), sample.cropped)
        for sample in dataset.samples
    ] == [
        ("happiness", "train", 0, True),
        ("anger", "train", 1, True),
        ("neutral", "train", 2, True),
        ("sadness", "val", 3, True),
        ("fear", "test", 4, True),
    ]


def test_ferplus_is_joined_by_row_and_filtered_by_votes(tmp_path):
    (tmp_path / "fer2013.csv").write_text(build_fer_table())
    (tmp_path / "fer2013new.csv").write_text(VOTES)
    for dataset in (load_dataset(tmp_path), load_dataset(tmp_path / "fer2013.csv")):
        assert [(sample.label, int(sample.source[0, 0])) for sample in dataset.samples] == [
            *(("happiness", 0), ("neutral", 3))
        ]
        assert (dataset.name, dataset.samples[0].soft_labels["happiness"]) == ("FER+", 0.75)


def test_ferplus_rejects_misaligned_votes(tmp_path):
    (tmp_path / "fer2013.csv").write_text(build_fer_table())
    (tmp_path / "fer2013new.csv").write_text(VOTES.replace("Training,,", "PublicTest,,"))
    with pytest.raises(DatasetError, match="row by row"):
        load_dataset(tmp_path)


def test_truncated_fer_table_reports_line_number(tmp_path):
    (tmp_path / "fer2013.csv").write_text(build_fer_table()[:6000])
    with pytest.raises(DatasetError, match="line 3"):
        load_dataset(tmp_path)


def test_sfew_prefers_full_frames_and_groups_by_film(tmp_path):
    first_name, second_name = "Harry_Potter_2_001212345_00000007.png", "Up_010101000_00000001.png"
    create_files(
        tmp_path, f"Train/Angry/{first_name}", f"Train/Train_Aligned_Faces/Angry/{first_name}"
    )
    dataset = load_dataset(
        create_files(tmp_path, f"Val/Val_Aligned_Faces/Sad/{second_name}", f"Test/{second_name}")
    )
    assert list_annotations(dataset) == [
        ("anger", "harry_potter_2", None, "train"),
        ("sadness", "up", None, "val"),
    ]
    assert [sample.cropped for sample in dataset.samples] == [False, True]


def test_sfew_counts_unlabeled_test_images(tmp_path):
    create_files(tmp_path, "Val/Sad/Up_010101000_00000001.png", "Test/Up_020202000_00000001.png")
    dataset = load_dataset(
        create_files(tmp_path, "Test/Test_Aligned_Faces/Up_020202000_00000001.png")
    )
    assert list_annotations(dataset) == [("sadness", "up", None, "val")]
    assert dataset.notes == ("Images with no label, not used: 1.",)


def test_rafdb_reads_basic_subset_and_reports_missing_images(tmp_path):
    for subset, text in (
        ("basic", "train_00001.jpg 5\r\ntest_0001.jpg 1\r\n"),
        ("compound", "x 11"),
    ):
        create_files(tmp_path / subset, "EmoLabel/list_patition_label.txt")
        create_files(
            tmp_path / subset / "Image/aligned", "train_00001_aligned.jpg", "test_0001_aligned.jpg"
        )
        (tmp_path / subset / "EmoLabel/list_patition_label.txt").write_text(text)
    dataset = load_dataset(tmp_path)
    assert list_annotations(dataset) == [
        ("sadness", None, None, "train"),
        ("surprise", None, None, "test"),
    ]
    dataset.samples[1].source.unlink()
    with pytest.raises(DatasetError, match=r"line 2: test_0001_aligned\.jpg"):
        load_dataset(tmp_path)


@pytest.fixture
def scan_directory(tmp_path):
    for name in ("F0001/F0001_FE03WH_F3D", "M0002/M0002_NE00AE_F3D"):
        write_mesh_scan(tmp_path / name)
    return create_files(tmp_path, "F0001/F0001_FE03WH_RAW.wrl")


def test_bu3dfe_is_rendered_in_nine_views(scan_directory):
    dataset = load_dataset(scan_directory)
    assert Counter((sample.label, sample.subject) for sample in dataset.samples) == {
        ("fear", "F0001"): 9,
        ("neutral", "M0002"): 9,
    }
    images = {sample.view_deg: sample.source.read_image() for sample in dataset.samples[:9]}
    assert list(images) == [-90, -60, -45, -30, 0, 30, 45, 60, 90]
    assert images[0][[30, 128, 225], 128].tolist() == [[255, 0, 0], [0, 255, 0], [0, 0, 255]]
    for yaw_deg in (-60, -30, 30, 60):
        nose, square = (
            np.nonzero(images[yaw_deg][..., channel] > 200)[1].mean() for channel in (1, 0)
        )
        assert np.sign(nose - square) == np.sign(yaw_deg)


@pytest.mark.parametrize(
    "corruption", [("coordIndex [ 1,", "coordIndex [ 99,"), ("0 0 9", "0 x 9"), ("]", "")]
)
def test_corrupt_mesh_error_names_file(scan_directory, corruption):
    (scan_directory / "F0001/F0001_FE03WH_F3D.wrl").write_text(MESH.replace(*corruption))
    with pytest.raises(MediaError, match="F0001_FE03WH_F3D"):
        load_dataset(scan_directory).samples[0].source.read_image()


def test_class_directories_under_split_directories(tmp_path):
    create_files(tmp_path, "Train/grin/a.jpg", "Train/grin/deep/b.PNG", "Train/wink/c.jpg")
    create_files(
        tmp_path, "validation/Grin /d.jpg", "test/grin/e.jpg", "test/grin/notes.txt", "cover.jpg"
    )
    dataset = load_dataset(tmp_path)
    assert dataset.classes == ("grin", "wink")
    assert Counter((sample.label, sample.split) for sample in dataset.samples) == {
        ("grin", "train"): 2,
        ("wink", "train"): 1,
        ("grin", "val"): 1,
        ("grin", "test"): 1,
    }
    assert "cover.jpg" in dataset.notes[0]


VALID_TABLE = """path,label,subject,view,split
pics/a.jpg,happy,ann,-22.5,train
pics/b.jpg,happy,ann,0,train
pics/é.jpg,sad,bo,,test
"""


@pytest.fixture
def write_label_table(tmp_path):
    create_files(tmp_path, "pics/a.jpg", "pics/b.jpg", "pics/é.jpg")

    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        VALID_TABLE,
        "\ufeff" + VALID_TABLE.replace("\n", "\r\n"),
        VALID_TABLE.replace("\n", "\r"),
        VALID_TABLE.replace(",", ";").replace("22.5", "22,5"),
        VALID_TABLE.replace(",", "\t"),
        VALID_TABLE.replace(",", ", "),
        'My "labels,,\n\n' + VALID_TABLE.replace("\n", "\n,,,,\n\n"),
        VALID_TABLE.replace("happy,ann,0,train", "Happy , Ann,0°,Training"),
        VALID_TABLE.replace("path,label", " Path,LABEL "),
        VALID_TABLE.replace("/", "\\").replace("-", "\N{MINUS SIGN}").replace(",,", ",NA,"),
        unicodedata.normalize("NFD", VALID_TABLE),
        VALID_TABLE + VALID_TABLE,
        VALID_TABLE + "pics/a.jpg,\u200bhappy\0,\u202aann,-22.5,train\n",
    ],
)
def test_label_table_variants_give_identical_samples(write_label_table, text):
    path = write_label_table(text)
    for dataset in (load_dataset(path), load_dataset(path.parent)):
        assert list_annotations(dataset) == [
            ("happy", "ann", -22.5, "train"),
            ("happy", "ann", 0, "train"),
            ("sad", "bo", None, "test"),
        ]
        assert [sample.source.name for sample in dataset.samples] == ["a.jpg", "b.jpg", "é.jpg"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b.jpg", "gone.jpg", "line 3: pics/gone.jpg"),
        ("label", "emotion", "columns path and label"),
        ("view", "label", "label is duplicated"),
        ("sad", "", "line 4: the label is empty"),
        ("sad", "#N/A", "line 4: the label is #N/A, left by a formula"),
        ("bo", "#REF!", "line 4: the subject is #REF!"),
        ("bo", "", "line 4: the subject is empty"),
        ("-22.5", "left", "line 2: the view 'left'"),
        ("-22.5", "-22,5", "line 2: more cells"),
        ("test", "holdout", "line 4: the split"),
        ("b.jpg", "a.jpg", "also on line 2"),
        ("happy", '"happy', "not closed"),
        (VALID_TABLE.partition("\n")[2], "", "lists no samples"),
    ],
)
def test_invalid_label_table_reports_line_and_cause(write_label_table, old, new, message):
    with pytest.raises(DatasetError, match=message):
        load_dataset(write_label_table(VALID_TABLE.replace(old, new, 1)))


def test_unused_columns_and_na_labels_produce_notes(write_label_table):
    assert not load_dataset(write_label_table(VALID_TABLE.replace("view", "remark"))).notes
    unused_column_note, na_label_note = load_dataset(
        write_label_table(VALID_TABLE.replace("split", "Set").replace("sad", "NA"))
    ).notes
    assert unused_column_note.startswith("Columns not used: Set. If one holds the split,")
    assert na_label_note.startswith("NA is taken as a class")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_table_is_rejected(write_label_table, encoding):
    with pytest.raises(DatasetError, match="CSV UTF-8"):
        load_dataset(write_label_table(VALID_TABLE, encoding))


def test_load_dataset_rejects_missing_unlabeled_and_multiple_datasets(tmp_path):
    with pytest.raises(DatasetError, match="No such file"):
        load_dataset(tmp_path / "missing")
    with pytest.raises(DatasetError, match="no labeled images"):
        load_dataset(create_files(tmp_path, "a.jpg"))
    with pytest.raises(DatasetError, match="KDEF, London"):
        load_dataset(create_files(tmp_path, "k/AF01HAS.JPG", "l/neutral_front/001_03.jpg"))


def test_classes_match_by_name():
    known_names = ("neutral", "happiness", "anger")
    assert match_classes(["Angry", "happy", "wink"], known_names) == {"Angry": 2, "happy": 1}
    assert match_classes(["Smile"], known_names) == {"Smile": 1}
    assert match_classes(["joy", "happy"], ["joy", "happy"]) == {"joy": 0, "happy": 1}
