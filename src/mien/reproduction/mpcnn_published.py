"""The results published in the MPCNN paper, in percent. They are quoted, not measured."""

from mien.models.registry import LBP_SVM
from mien.reproduction.mpcnn_experiments import BU3DFE, KDEF, SFEW

# The table numbers for pose accuracy, the confusion matrix and the method comparison.
TABLE_NUMBERS = {BU3DFE: ("II", "III", "IV"), KDEF: ("V", "VI", "VII")}

POSE_ACCURACY = {
    BU3DFE: {
        "-90": 100,
        "-60": 100,
        "-45": 99.6,
        "-30": 92.6,
        "0": 100,
        "30": 99.8,
        "45": 97.3,
        "60": 94,
        "90": 100,
        "all": 98.15,
    },
    KDEF: {"-90": 100, "-45": 99.5, "0": 100, "45": 100, "90": 100, "all": 99.8},
}

CLASSES = ("anger", "disgust", "fear", "happiness", "sadness", "surprise", "neutral")
RECALL = {
    BU3DFE: dict(zip(CLASSES, (93.6, 81.5, 76.9, 99.1, 98.8, 95.8), strict=False)),
    KDEF: dict(zip(CLASSES, (88.1, 82.2, 76.6, 97.7, 75.5, 84.8, 93.8), strict=True)),
}

# Keyed by (training dataset, run, test dataset). Standard deviations are in parentheses.
ACCURACY = {
    (BU3DFE, "cnn", BU3DFE): "68.9 (1.5)",
    (BU3DFE, LBP_SVM, BU3DFE): "71.1 (1.2)",
    (BU3DFE, "mpcnn", BU3DFE): "91.22 (0.5)",
    (BU3DFE, "mpcnn-augmented", BU3DFE): "94.22",
    (BU3DFE, "vgg16", BU3DFE): "89.6",
    (BU3DFE, "vgg16-augmented", BU3DFE): "92.6",
    (BU3DFE, "resnet101", BU3DFE): "90.5",
    (BU3DFE, "resnet101-augmented", BU3DFE): "94.05",
    (KDEF, "cnn", KDEF): "55.8 (0.9)",
    (KDEF, LBP_SVM, KDEF): "70.5 (1.2)",
    (KDEF, "mpcnn", KDEF): "86.9 (0.6)",
    (BU3DFE, "cnn", KDEF): "44.6 (1.6)",
    (BU3DFE, "pre-cnn", KDEF): "48.13 (1.9)",
    (BU3DFE, "mpcnn", KDEF): "70.25 (1.6)",
    (BU3DFE, "cnn", SFEW): "38.85 (2.5)",
    (BU3DFE, "pre-cnn", SFEW): "42.7 (2.2)",
    (BU3DFE, "mpcnn", SFEW): "53.16 (2.0)",
    (KDEF, "cnn", BU3DFE): "39.9 (1.8)",
    (KDEF, "pre-cnn", BU3DFE): "46.55 (1.8)",
    (KDEF, "mpcnn", BU3DFE): "54.6 (1.5)",
    (KDEF, "cnn", SFEW): "32.5 (2.0)",
    (KDEF, "pre-cnn", SFEW): "40.36 (2.2)",
    (KDEF, "mpcnn", SFEW): "44.35 (2.5)",
}

# Table IX, on a GTX 1080: megabytes, then milliseconds per image for training and inference.
COSTS = {"mpcnn": (113, 24, 11), "vgg16": (518, 58, 21), "resnet101": (170, 79, 33)}

OTHER_METHODS = {
    BU3DFE: "PC-RF, JFDNN, CGPR, GSRRR and DNN-D",
    KDEF: "SURF boosting and TLCNN",
}
