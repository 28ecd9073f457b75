"""Synthetic clips: a patch fades in over a portrait's mouth, and its texture is the class."""

import numpy as np
from support.builders import create_pattern, load_astronaut, load_hopper, save_image, write_clip

RISE_AND_FALL = np.sin(np.linspace(0, np.pi, 25)) ** 4


def create_patched_frames(label, intensities, subject_index=0):
    face = (load_astronaut, load_hopper)[subject_index % 2]()[30:206, 40:216]
    frames = np.repeat(face[None].astype(float), len(intensities), axis=0)
    mouth, patch = frames[:, 100:128, 64:112], create_pattern(label, 0, subject_index)[:28]
    mouth += 0.6 * np.asarray(intensities)[:, None, None, None] * (patch - mouth)
    return frames.astype(np.uint8)


def write_patched_clip(path, label, subject_index=0, intensities=RISE_AND_FALL):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_clip(path, create_patched_frames(label, intensities, subject_index))


def write_ck_sequence(root, name, label_code, frames):
    """Write a sequence such as `S005_001` in CK+'s layout. Without `label_code` it is unlabeled."""
    directory = name.replace("_", "/")
    for number, frame in enumerate(frames, 1):
        save_image(root / "cohn-kanade-images" / directory / f"{name}_{number:08}.png", frame)
    (root / "Emotion" / directory).mkdir(parents=True)
    if label_code:
        label_path = root / "Emotion" / directory / f"{name}_{len(frames):08}_emotion.txt"
        label_path.write_text(f"   {label_code:.7e}\n")
