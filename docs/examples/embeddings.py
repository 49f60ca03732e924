"""SRC on a pretrained network's embeddings, for photographs that are not aligned.

pip install timm
python docs/examples/embeddings.py FOLDER

FOLDER has a sub-folder for each class. The first run downloads ResNet-18 from Hugging Face.
"""

import sys

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from torchvision.datasets import ImageFolder

import lista


def upright(path):
    with Image.open(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


@torch.no_grad()
def embed(folder):
    """Each photograph's embedding, its pixels for comparison, and its label."""
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    photographs, embeddings, pixels = ImageFolder(folder, prepare, loader=upright), [], []
    for images, _ in torch.utils.data.DataLoader(photographs, batch_size=16):
        embeddings.append(network(images))
        pixels.append(torch.nn.functional.adaptive_avg_pool2d(images, 16).flatten(1))
    labels = np.array(photographs.classes)[photographs.targets]
    return torch.cat(embeddings), torch.cat(pixels), labels


def main(folder):
    embeddings, pixels, labels = embed(folder)
    accuracies = {}
    for name, rows in ("embeddings", embeddings), ("pixels", pixels):
        classifier = lista.SRC().fit(rows[::2], labels[::2])
        accuracies[name] = classifier.score(rows[1::2], labels[1::2])
        print(f"SRC on {name}: {accuracies[name]:.1%}")
    return accuracies


if __name__ == "__main__":
    main(sys.argv[1])
