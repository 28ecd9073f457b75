"""Face verification with the `embedding` output, over pairs of KDEF photos of different classes.

python -m benchmarks.identity_embedding KDEF [--model FILE] [--dev]
"""

import numpy as np
from sklearn.metrics import roc_curve

from benchmarks.attributes import GraphRunner, create_parser, load_kdef_samples
from mien.utils.formatting import format_markdown_table, format_percent


def main():
    arguments = create_parser(__doc__, "kdef").parse_args()
    samples = load_kdef_samples(arguments.kdef, arguments.dev)
    samples, _, outputs = GraphRunner(arguments.model).predict_samples(samples)
    subjects, labels = np.array([(sample.subject, sample.label) for sample in samples]).T
    yaws_deg = np.array([sample.view_deg for sample in samples])
    similarities = outputs["embedding"] @ outputs["embedding"].T
    rows = []
    for first_deg, second_deg in ((0, 0), (45, 45), (0, 45), (90, 90), (0, 90)):
        is_pair = np.outer(yaws_deg == first_deg, yaws_deg == second_deg)
        is_pair &= labels[:, None] != labels
        is_same, scores = (subjects[:, None] == subjects)[is_pair], similarities[is_pair]
        false_accepts, true_accepts, thresholds = roc_curve(is_same, scores)
        index = np.abs(false_accepts + true_accepts - 1).argmin()
        means = (scores[is_same].mean(), scores[~is_same].mean(), thresholds[index])
        name = f"{first_deg}° and {second_deg}°"
        rows.append(
            [name, format_percent(false_accepts[index]), *(f"{value:.2f}" for value in means)]
        )
    header = ["Views", "Equal error rate (%)", "Same person", "Different people", "Threshold"]
    print(format_markdown_table("Cosine similarity of single photos", header, rows))


if __name__ == "__main__":
    main()
