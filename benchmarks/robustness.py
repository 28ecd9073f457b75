"""Labels under roll, and quality flags for covered mouths and lowered heads, in photos.

python -m benchmarks.robustness KDEF POINTING04 [--model FILE] [--count N]

Uses KDEF's frontal photos of session B, and people 8 to 15 of Pointing'04. The rotations and the
covers are synthetic: a flat mask, and a patch of the photo's own hair as a textured object.
"""

import argparse
import math
import re
from pathlib import Path

import cv2
import numpy as np

import mien
from mien.detection.alignment import warp_square_crop
from mien.media.images import read_image
from mien.utils.formatting import format_markdown_table, format_percent

ROLLS_DEG = (30, 60, 90, 180)
SIDE_PX = 320


def find_face(analyzer, image):
    return max(next(analyzer.analyze(image)).faces, key=lambda face: face.box.area, default=None)


def rotate_image(image, roll_deg):
    height, width = image.shape[:2]
    center = (width / 2, height / 2)
    return warp_square_crop(image, center, height, SIDE_PX, -math.radians(roll_deg))


def cover_mouth(image, box, is_textured):
    x, y, width, height = map(int, box)
    covered_image = image.copy()
    region = covered_image[y + height * 3 // 5 : y + height, x : x + width]
    hair = image[max(0, y - height // 5) : y + height // 10, x : x + width]
    region[:] = cv2.resize(hair, region.shape[1::-1]) if is_textured else (150, 195, 225)
    return covered_image


def format_fraction(flags):
    return f"{format_percent(np.mean(flags))} of {len(flags)}"


def measure_kdef(analyzer, directory, count):
    paths = sorted(directory.rglob("B[FM]????S.JPG"))
    paths = np.random.default_rng(0).permutation(paths)[:count]
    images = [read_image(path, str(path)) for path in paths]
    upright_images = [rotate_image(image, 0) for image in images]
    faces = [find_face(analyzer, image) for image in upright_images]
    for roll_deg in ROLLS_DEG:
        rotated_faces = [find_face(analyzer, rotate_image(image, roll_deg)) for image in images]
        is_equal = [
            rotated is not None and rotated.expression == face.expression
            for face, rotated in zip(faces, rotated_faces, strict=True)
        ]
        yield [f"Same label at {roll_deg}° of roll", format_fraction(is_equal)]
    yield [
        "Clear faces flagged occluded",
        format_fraction([f.quality == "occluded" for f in faces]),
    ]
    for name, is_textured in (("flat", False), ("textured", True)):
        covered_faces = [
            find_face(analyzer, cover_mouth(image, face.box, is_textured))
            for image, face in zip(upright_images, faces, strict=True)
        ]
        is_flagged = [face.quality == "occluded" for face in covered_faces if face]
        yield [f"Mouths with a {name} cover flagged", format_fraction(is_flagged)]


def measure_pointing(analyzer, directory):
    paths = [
        path
        for path in sorted(directory.rglob("person*-60+0.jpg"))
        if int(re.findall(r"\d\d", path.name)[0]) >= 8
    ]
    faces = filter(None, (find_face(analyzer, path) for path in paths))
    is_correct = [face.expression == "neutral" or face.quality == "extreme_pose" for face in faces]
    return ["Looking down by 60°: neutral or extreme_pose", format_fraction(is_correct)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("kdef", "pointing"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="mien")
    parser.add_argument("--count", type=int, default=100, help="the number of KDEF photos")
    arguments = parser.parse_args()
    analyzer = mien.Analyzer(arguments.model, workers=1)
    rows = [
        *measure_kdef(analyzer, arguments.kdef, arguments.count),
        measure_pointing(analyzer, arguments.pointing),
    ]
    print(format_markdown_table("Robustness", ["Measure", "%"], rows))


if __name__ == "__main__":
    main()
