"""Head pose on FairFace, against MediaPipe's face mesh (model-labelled), and on Pointing'04.

python -m benchmarks.head_pose FAIRFACE POINTING FACEKIT MEDIAPIPE_WHEEL [--model FILE] [--dev]

With --dev, Pointing'04's subjects are the training subjects 1-7, and FairFace is skipped.
"""

import numpy as np

from benchmarks.attributes import GraphRunner, create_parser, load_fairface_validation
from mien.datasets.dataset import Sample
from mien.datasets.face_cache import read_sample_image
from mien.detection.alignment import compute_crop_transform, warp_square_crop
from mien.utils.formatting import format_percent
from recipes.face_mesh import FaceMesh, estimate_head_pose
from recipes.photos import list_pointing_photos
from recipes.synthesis.head_model import read_head_model

FAIRFACE_COUNT = 2000


def compute_angle_errors(predicted_deg, reference_deg):
    return np.abs((predicted_deg - reference_deg + 180) % 360 - 180)


def report_fairface(runner, arguments):
    samples = load_fairface_validation(arguments.fairface)[0][:FAIRFACE_COUNT]
    samples, detections, outputs = runner.predict_samples(samples)
    face_mesh, rng = FaceMesh(arguments.mediapipe_wheel), np.random.default_rng(0)
    reference_shape = read_head_model(arguments.facekit).landmark_model.neutral * (1, -1, 1)
    indices, references, rotated_crops, rotations_deg = [], [], [], []
    for index, (sample, detection) in enumerate(zip(samples, detections, strict=True)):
        image = read_sample_image(sample)
        if detection.score and (mesh := face_mesh.predict_landmarks(image, detection)) is not None:
            center, side, roll_rad = compute_crop_transform(detection, runner.spec.crop)
            indices.append(index)
            references.append(estimate_head_pose(mesh, reference_shape))
            outputs["roll_deg"][index] += np.degrees(roll_rad)
            rotations_deg.append(rng.uniform(-180, 180))
            size, rotation_rad = runner.spec.crop.size, np.radians(rotations_deg[-1])
            crop = warp_square_crop(image, center, side, size, rotation_rad)
            rotated_crops.append((crop @ (0.299, 0.587, 0.114)).round().astype(np.uint8))
    print(f"FairFace validation, {len(indices)} faces; mean absolute error (that of a constant):")
    references = np.array(references)
    for name, reference in zip(("yaw_deg", "pitch_deg", "roll_deg"), references.T, strict=True):
        error = compute_angle_errors(outputs[name][indices], reference).mean()
        print(f"  {name}: {error:.1f} ({np.abs(reference - np.median(reference)).mean():.1f})")
    rolls_deg = runner.predict_crops(np.array(rotated_crops))["roll_deg"] + rotations_deg
    errors = compute_angle_errors(rolls_deg, references[:, 2])
    print(
        f"  roll_deg in crops at a random rotation: {errors.mean():.1f}; "
        f"{format_percent(np.mean(errors < 20))}% within 20°"
    )


def report_pointing(runner, arguments):
    subjects = range(1, 8) if arguments.dev else range(8, 16)
    photos = {photo.path: photo for photo in list_pointing_photos(arguments.pointing, subjects)}
    samples, _, outputs = runner.predict_samples([Sample(p.name, p, "neutral") for p in photos])
    tilts, pans = np.array(
        [(photos[s.source].tilt_deg, photos[s.source].pan_deg) for s in samples]
    ).T
    print(f"Pointing'04, a face in {len(samples)} of {len(photos)} photos:")
    if "pitch_deg" in outputs:
        for name, mask in (("all pans", np.abs(pans) <= 90), ("pan to 45°", np.abs(pans) <= 45)):
            correlation = np.corrcoef(outputs["pitch_deg"][mask], tilts[mask])[0, 1]
            print(f"  pitch correlation, {name}: {correlation:.3f}")
        print(f"  yaw correlation: {np.corrcoef(outputs['yaw_deg'], -pans)[0, 1]:.3f}")
    is_neutral = outputs["probabilities"].argmax(1) == runner.spec.classes.index("neutral")
    for tilt in (0, -30, -60):
        print(
            f"  called neutral at a tilt of {tilt}°: "
            f"{format_percent(is_neutral[tilts == tilt].mean())}%"
        )


def main():
    path_names = ("fairface", "pointing", "facekit", "mediapipe_wheel")
    arguments = create_parser(__doc__, *path_names).parse_args()
    runner = GraphRunner(arguments.model)
    report_pointing(runner, arguments)
    if runner.spec.architecture == "multitask" and not arguments.dev:
        report_fairface(runner, arguments)


if __name__ == "__main__":
    main()
