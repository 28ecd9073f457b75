import json

import numpy as np
import pytest
from support.builders import create_blank_image, load_astronaut, save_image
from support.clip_builders import create_patched_frames

from mien.core.geometry import Box
from mien.datasets.loading import load_dataset
from mien.reproduction.morphed_dataset import NAME, load_morphed_dataset, write_morphed_clips
from mien.reproduction.morphing import Perturbation, generate_morphed_clip


@pytest.mark.parametrize("has_offset", [True, False])
def test_morphed_clip_matches_intensities_and_is_seeded(has_offset):
    arguments = (create_blank_image(), create_blank_image() + 100, Box(80, 60, 90, 110))
    clip = generate_morphed_clip(*arguments, 3, has_offset)
    assert clip.frames.mean((1, 2, 3)) == pytest.approx(120 + 100 * clip.intensities, abs=0.7)
    assert clip.frames[0].std() == pytest.approx(3, abs=0.1)
    assert (clip.intensities[0], clip.intensities[-1]) == (0, 0 if has_offset else 1)
    assert np.interp(clip.apex_s, clip.times_s, clip.intensities) > 0.99
    assert np.array_equal(clip.frames, generate_morphed_clip(*arguments, 3, has_offset).frames)
    assert clip.apex_s != generate_morphed_clip(*arguments, 4, has_offset).apex_s


def test_morphing_skips_black_images_and_those_without_neutral_pair(tmp_path, detector):
    neutral_image, apex_image = create_patched_frames("bars", [0, 1]).repeat(2, 1).repeat(2, 2)
    images = {
        "AF01NES": neutral_image,
        "AF01HAS": apex_image,
        "AF01SAS": 0 * apex_image,
        "BF01HAS": load_astronaut(),
    }
    for name, image in images.items():
        save_image(tmp_path / "kdef" / f"{name}.JPG", image)
    kdef = load_dataset(tmp_path / "kdef")
    happy_record, neutral_record = write_morphed_clips(
        kdef, [(sample, True) for sample in kdef.samples], tmp_path / "m", detector
    )
    assert (happy_record.label, max(happy_record.ramp)) == ("happiness", pytest.approx(1, abs=0.01))
    assert (neutral_record.label, max(neutral_record.ramp), neutral_record.apex_s) == (
        "neutral",
        0,
        None,
    )
    sample = load_morphed_dataset(tmp_path / "m").samples[0]
    assert [frame.time_s for frame in sample.source.iter_frames()] == pytest.approx(
        happy_record.times_s
    )


def test_max_delay_shifts_brows_and_mouth_independently():
    arguments = (create_blank_image(), create_blank_image() + 100, Box(80, 60, 90, 110), 3, True)
    clip = generate_morphed_clip(*arguments, Perturbation(max_delay_s=0.3))
    centers_s = [
        np.average(clip.times_s, weights=clip.frames[:, rows].mean((1, 2, 3)) > 170)
        for rows in (slice(20, 60), slice(150, 190))
    ]
    assert 0.08 < abs(centers_s[0] - centers_s[1]) <= 0.6
    assert clip.apex_s == generate_morphed_clip(*arguments).apex_s


def test_displacement_moves_pixels_but_keeps_intensities():
    arguments = (load_astronaut(), load_astronaut(), Box(80, 60, 90, 110), 3, False)
    aligned = generate_morphed_clip(*arguments)
    displaced = generate_morphed_clip(*arguments, Perturbation(displacement=0.025))
    assert np.abs(aligned.frames.astype(int) - displaced.frames).mean() > 3
    assert np.array_equal(aligned.intensities, displaced.intensities)


def test_reproduce_dap_pools_variants_and_scores_each(command, tmp_path):
    for code, label in (("HA", "bars"), ("SA", "stripes")):
        neutral_image, apex_image = create_patched_frames(label, [0, 1]).repeat(2, 1).repeat(2, 2)
        # Subject 5 is the test subject. In session A, an odd number faces left.
        for subject, view in (("AF01", "S"), ("AF05", "S"), ("AF05", "HL"), ("AF05", "HR")):
            save_image(tmp_path / "kdef" / f"{subject}NE{view}.JPG", neutral_image)
            save_image(tmp_path / "kdef" / f"{subject}{code}{view}.JPG", apex_image)
    args = ["reproduce", "dap", "kdef", "--only", "hog3d", "--work", "w", "--variant", "frontal"]
    status, _, stderr = command(*args, "--variant", "sideways")
    assert (status, "No variant is named sideways" in stderr) == (2, True)
    assert command(*args, "--variant", "combined", "--repeats", 2, "--json", "r.json")[0] == 0
    runs = json.loads((tmp_path / "r.json").read_text())["runs"]
    assert [(run["data"], run["seed"], run["n"], *run["by_view"]) for run in runs] == [
        *((NAME, seed, 2, "0") for seed in (0, 1)),
        *((f"{NAME} (combined)", seed, 2, "-45") for seed in (0, 1)),
    ]
