"""Run one peer, with its defaults, in its own environment. Mien need not be installed there.

python benchmarks/peers.py PEER VIDEO|DIRECTORY FACE_COUNT

Prints a line of JSON for each frame or photo: its name, the largest face's class or null, and the
number of faces.
FACE_COUNT is the number of faces that a peer with such a setting looks for.
"""

import json
import sys
from pathlib import Path

import cv2


def create_fer_predictor(is_video, face_count):
    from fer.fer import FER

    detector = FER()

    def predict_label(bgr):
        faces = detector.detect_emotions(bgr)
        largest = max(faces, key=lambda face: face["box"][2], default=None)
        return largest and max(largest["emotions"], key=largest["emotions"].get), len(faces)

    return predict_label


def create_mediapipe_predictor(is_video, face_count):
    """Run MediaPipe's face mesh, which predicts no expression."""
    from mediapipe.python.solutions.face_mesh import FaceMesh

    mesh = FaceMesh(static_image_mode=not is_video, max_num_faces=face_count)

    def predict_label(bgr):
        faces = mesh.process(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)).multi_face_landmarks
        return None, len(faces or ())

    return predict_label


def read_images(path):
    if path.is_dir():
        yield from ((file.name, cv2.imread(str(file))) for file in sorted(path.iterdir()))
        return
    capture = cv2.VideoCapture(str(path))
    while (bgr := capture.read()[1]) is not None:
        yield path.name, bgr


if __name__ == "__main__":
    factories = {"fer": create_fer_predictor, "mediapipe": create_mediapipe_predictor}
    predict_label = factories[sys.argv[1]](not Path(sys.argv[2]).is_dir(), int(sys.argv[3]))
    for name, bgr in read_images(Path(sys.argv[2])):
        print(json.dumps([name, *predict_label(bgr)]))
