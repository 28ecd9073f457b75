import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import skimage.data
from PIL import Image
from support.builders import create_blank_image, paste_image, save_image

import mien
from mien.media.sources import list_sources


def analyze_single_face(analyzer, source, **options):
    (frame,) = analyzer.analyze(source, **options)
    (face,) = frame.faces
    return face


def assert_faces_close(face, expected):
    assert face.box.compute_iou(expected.box) > 0.9
    assert face.probabilities == pytest.approx(expected.probabilities, abs=0.08)


def test_smiling_portrait_is_classified_as_happiness(portrait):
    (frame,) = mien.analyze(portrait)
    (face,) = frame.faces
    assert (frame.status, frame.frame, frame.time_s, face.track) == ("ok", 0, None, 0)
    assert face.box.compute_iou(mien.Box(82, 62, 90, 110)) > 0.75
    assert face.expression == "happiness"
    assert abs(face.yaw_deg) < 20
    assert list(face.probabilities) == [
        *("neutral", "happiness", "surprise", "sadness", "anger", "disgust", "fear")
    ]
    assert sum(face.probabilities.values()) == pytest.approx(1, abs=1e-9)


def test_path_bytes_pillow_and_array_sources_give_identical_results(analyzer, portrait, tmp_path):
    path = save_image(tmp_path / "a.png", portrait)
    sources = [path, str(path), path.read_bytes(), Image.fromarray(portrait)]
    assert [analyze_single_face(analyzer, source) for source in sources] == [
        analyze_single_face(analyzer, portrait)
    ] * 4


@pytest.mark.parametrize(
    ("orientation", "transform"),
    [
        (2, np.fliplr),
        (3, lambda a: np.rot90(a, 2)),
        (4, np.flipud),
        (5, lambda a: a.transpose(1, 0, 2)),
        (6, np.rot90),
        (7, lambda a: np.rot90(a, 2).transpose(1, 0, 2)),
        (8, lambda a: np.rot90(a, -1)),
    ],
)
@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_exif_orientation_is_applied(analyzer, portrait, tmp_path, orientation, transform, suffix):
    upright = paste_image(create_blank_image(256, 400), portrait, 20)
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(tmp_path / f"a.{suffix}", transform(upright), exif=exif)
    assert analyze_single_face(analyzer, path) == analyze_single_face(analyzer, upright)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_invalid_exif_block_is_ignored(analyzer, portrait, tmp_path, suffix):
    reference_path = save_image(tmp_path / f"plain.{suffix}", portrait)
    path = save_image(tmp_path / f"a.{suffix}", portrait, exif=b"Exif\0\0no TIFF header")
    assert analyze_single_face(analyzer, path) == analyze_single_face(analyzer, reference_path)


def test_exif_orientation_is_applied_despite_tag_with_invalid_type(analyzer, portrait, tmp_path):
    # Orientation 6, and a resolution stored as text.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
    path = save_image(
        tmp_path / "a.jpg", np.rot90(portrait), exif=b"Exif\0\0II*\0\x08\0\0\0" + tags
    )
    assert_faces_close(analyze_single_face(analyzer, path), analyze_single_face(analyzer, portrait))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "L", "P", "CMYK"])
def test_color_mode_gives_same_result_as_rgb(analyzer, portrait, tmp_path, mode):
    image = Image.fromarray(portrait).convert(mode)
    image.save(tmp_path / "a.tif")
    assert analyze_single_face(analyzer, tmp_path / "a.tif") == analyze_single_face(
        analyzer, image.convert("RGB")
    )


def test_16_bit_grayscale_gives_same_result_as_8_bit(analyzer, portrait, tmp_path):
    gray = cv2.cvtColor(portrait, cv2.COLOR_RGB2GRAY)
    path = save_image(tmp_path / "a.png", gray.astype(np.uint16) * 257)
    assert analyze_single_face(analyzer, path) == analyze_single_face(analyzer, gray)


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF", "WEBP", "BMP", "JPEG"])
def test_format_is_detected_from_content(analyzer, portrait, tmp_path, image_format):
    pillow_heif.register_heif_opener()
    save_image(tmp_path / "image.DAT", portrait, format=image_format, quality=95)
    assert_faces_close(
        analyze_single_face(analyzer, tmp_path), analyze_single_face(analyzer, portrait)
    )


@pytest.mark.parametrize(
    "create_image",
    [
        create_blank_image,
        lambda: create_blank_image(1, 1),
        lambda: create_blank_image(3, 5000),
        lambda: np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8),
        skimage.data.coffee,
        skimage.data.rocket,
    ],
)
def test_image_without_face_has_no_face_status(analyzer, create_image):
    (frame,) = analyzer.analyze(create_image())
    assert frame.status == "no_face"
    assert frame.faces == ()


def test_box_is_clipped_to_image_bounds(analyzer, portrait):
    face = analyze_single_face(analyzer, portrait[:, 100:])
    assert face.box.x == 0
    assert 50 < face.box.width < 85


def test_face_filling_large_image_is_detected(analyzer, portrait):
    face = analyze_single_face(analyzer, cv2.resize(portrait[55:185, 70:185], (2300, 2600)))
    assert face.box.height > 1800


def test_small_face_in_12_megapixel_image_is_detected(analyzer, portrait):
    small = cv2.resize(portrait, (112, 112), interpolation=cv2.INTER_AREA)
    face = analyze_single_face(
        analyzer, paste_image(create_blank_image(3000, 4000), small, 3000, 2000)
    )
    assert face.box.center == pytest.approx((3056, 2051), abs=6)


def test_track_ids_increase_from_left_to_right(analyzer, portrait, other_portrait):
    (frame,) = analyzer.analyze(np.hstack([other_portrait, portrait]))
    assert [(face.track, face.box.x > 256) for face in frame.faces] == [(0, False), (1, True)]


def test_pre_cropped_face_gives_probabilities_close_to_full_image(analyzer, portrait):
    expected = analyze_single_face(analyzer, portrait)
    for crop in (portrait[62:177, 70:185], cv2.resize(portrait[40:200, 48:208], (48, 48))):
        face = analyze_single_face(analyzer, crop, cropped=True)
        assert face.probabilities == pytest.approx(expected.probabilities, abs=0.15)


def test_blank_crop_has_no_face_status(analyzer):
    (frame,) = analyzer.analyze(create_blank_image(48, 48), cropped=True)
    assert frame.status == "no_face"


def test_corrupt_image_raises_as_single_source_and_is_unreadable_in_list(
    analyzer, portrait, tmp_path
):
    intact_path = save_image(tmp_path / "intact.jpg", portrait)
    truncated_path, empty_path = tmp_path / "half.jpg", tmp_path / "empty.jpg"
    truncated_path.write_bytes(intact_path.read_bytes()[:4000])
    empty_path.touch()
    with pytest.raises(mien.MediaError, match=r"half\.jpg.*truncated"):
        list(analyzer.analyze(truncated_path))
    results = list(analyzer.analyze([truncated_path, empty_path, intact_path]))
    assert [result.status for result in results] == ["unreadable", "unreadable", "ok"]
    assert results[1].error == "the file is empty"


def test_pixel_limit_is_enforced_from_header(analyzer):
    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    content = bytearray(file.getvalue())
    content[16:24] = struct.pack(">II", 20000, 20000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(mien.MediaError, match="202 megapixels"):
        list(analyzer.analyze(bytes(content)))
    assert limit == Image.MAX_IMAGE_PIXELS


def test_directory_listing_is_naturally_sorted_and_skips_hidden_and_other_files(analyzer, tmp_path):
    for name in ("take10.png", "take2.png", "sub/a.png", ".hidden.png", "__MACOSX/b.png"):
        save_image(tmp_path / name, create_blank_image(8, 8))
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    names = [frame.source.removeprefix(f"{tmp_path}/") for frame in analyzer.analyze(tmp_path)]
    assert names == ["sub/a.png", "take2.png", "take10.png"]


def test_tiff_pages_are_frames_without_timestamps(analyzer, portrait, tmp_path):
    path = save_image(
        tmp_path / "a.tif", portrait, append_images=[Image.fromarray(create_blank_image())]
    )
    frames = [(frame.frame, frame.time_s, frame.status) for frame in analyzer.analyze(path)]
    assert frames == [(0, None, "ok"), (1, None, "no_face")]


@pytest.mark.parametrize(
    "invalid_source",
    ["missing.jpg", "", 7, io.BytesIO(b"a"), np.zeros((9, 9, 3)), np.zeros((2, 9, 9, 3), np.uint8)],
)
def test_invalid_source_raises_before_iteration(analyzer, invalid_source):
    with pytest.raises(mien.UsageError):
        analyzer.analyze(invalid_source)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_multi_page_tiff_is_unreadable(analyzer, tmp_path):
    path = save_image(
        tmp_path / "a.tiff",
        create_blank_image(8, 8),
        append_images=[Image.fromarray(create_blank_image(8, 8))] * 2,
    )
    content = path.read_bytes()
    for length in range(len(content) // 3, len(content) - 20, 7):
        assert list(analyzer.analyze([content[:length]]))[-1].status == "unreadable", length


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("bit_count", [10, 12, 16])
def test_48_bit_image_decodes_to_8_bit_equivalent(portrait, tmp_path, suffix, bit_count):
    high_depth_image = np.rint(portrait[..., ::-1] / 255 * (2**bit_count - 1)).astype(np.uint16)
    (frame,) = list_sources(cv2.imencode(suffix, high_depth_image)[1].tobytes())[0].iter_frames()
    assert np.abs(frame.get_rgb().astype(int) - portrait).max() <= 1
