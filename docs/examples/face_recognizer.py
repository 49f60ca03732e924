"""Build a recogniser from a folder, enrol one more person, and turn a stranger away.

python docs/examples/face_recognizer.py [FOLDER]

FOLDER has a sub-folder for each person. Without one, handwritten digits stand in for people.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import lista


def main(folder):
    images, labels, _ = lista.load_images(folder)
    *people, newcomer, stranger = np.unique(labels)
    gallery = np.arange(len(labels)) % 2 == 0  # the other half are queries

    first = gallery & np.isin(labels, people)
    recognizer = lista.SRC("learned").fit(images[first], labels[first])
    recognizer.enroll(images[gallery & (labels == newcomer)], newcomer)

    outcomes = {}
    for group, names in ("enrolled", people), ("newcomer", [newcomer]), ("stranger", [stranger]):
        queries = ~gallery & np.isin(labels, names)
        found = recognizer.recognize(images[queries])
        named = (found.accepted & (found.labels == labels[queries])).mean()
        outcomes[group] = named, 1 - found.accepted.mean()
        print(f"{group}: {named:.0%} named rightly, {outcomes[group][1]:.0%} turned away")
    return outcomes


def write_digits(folder):
    digits = load_digits()
    for number, (image, digit) in enumerate(zip(digits.images[:500], digits.target, strict=False)):
        Path(folder, f"digit {9 - digit}").mkdir(exist_ok=True)
        Image.fromarray((15 * image).astype(np.uint8)).save(
            f"{folder}/digit {9 - digit}/{number}.png"
        )
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else write_digits(scratch))
