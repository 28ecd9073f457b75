"""Small files in the layouts of public datasets."""

FER_ROWS = [
    (3, "Training"),
    (0, "Training"),
    (6, "Training"),
    (4, "PublicTest"),
    (2, "PrivateTest"),
]

VOTES = """\
Usage,Image name,neutral,happiness,surprise,sadness,anger,disgust,fear,contempt,unknown,NF
Training,fer0000000.png,2,6,0,0,0,0,0,1,1,0
Training,,0,0,0,0,0,0,0,0,0,10
Training,fer0000007.png,4,0,0,0,0,0,0,3,3,0
PublicTest,fer0000008.png,5,0,0,5,0,0,0,0,0,0
PrivateTest,fer0000009.png,0,0,0,0,0,0,4,6,0,0
"""


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def build_fer_table(row_format="{label},{pixels},{usage}", header="emotion,pixels,Usage"):
    rows = (
        row_format.format(label=label, usage=usage, pixels=" ".join([str(row_index)] * 2304))
        for row_index, (label, usage) in enumerate(FER_ROWS)
    )
    return "\n".join([header, *rows]) + "\n"
