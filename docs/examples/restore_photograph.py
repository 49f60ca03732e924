"""Denoise and inpaint a photograph, beside scikit-learn's route to the same lasso.

python docs/examples/restore_photograph.py [PHOTOGRAPH]
"""

import sys
import time
import warnings

import numpy as np
import torch
from sklearn.datasets import load_sample_image
from sklearn.decomposition import MiniBatchDictionaryLearning, sparse_encode

import lista

SIDE, ATOMS, NOISE, ALPHA, INPAINTING_ALPHA = 8, 96, 0.08, 0.1, 0.02


def denoise(noisy, atoms, coder):
    patches = lista.to_patches(noisy, SIDE)
    means = patches.mean(1, keepdim=True)
    return lista.from_patches(coder(patches - means) @ atoms + means, noisy.shape, SIDE)


def inpaint(damaged, seen, atoms, coder):
    patches, mask = lista.to_patches(damaged, SIDE, 4), lista.to_patches(seen, SIDE, 4)
    means = (patches * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)
    rebuilt = coder(patches - means, mask) @ atoms + means
    return damaged.where(seen, lista.from_patches(rebuilt, damaged.shape, SIDE, 4))


def with_lista(rows):
    atoms = lista.learn_dictionary(rows, ATOMS, ALPHA, steps=50)
    encoder = lista.train_encoder(rows, atoms, ALPHA, depth=3, steps=200)

    def masked(patches, mask):
        return lista.solve(patches, atoms, INPAINTING_ALPHA, mask=mask).codes

    return atoms, encoder, masked


def with_scikit_learn(rows):
    model = MiniBatchDictionaryLearning(ATOMS, alpha=ALPHA, max_iter=1, random_state=0)
    atoms = model.fit(rows.numpy()).components_

    def coder(patches, atoms=atoms, alpha=ALPHA):
        codes = sparse_encode(patches.numpy(), atoms, algorithm="lasso_cd", alpha=alpha)
        return torch.from_numpy(codes)

    def masked(patches, mask):  # it has no masks, so each patch gets its own dictionary
        pairs = zip(patches, mask.numpy(), strict=True)
        return torch.cat([coder(p[None, m], atoms[:, m], INPAINTING_ALPHA) for p, m in pairs])

    return torch.from_numpy(atoms), coder, masked


@torch.no_grad()
def main(clean):
    clean = torch.tensor(clean).float()
    generator = torch.Generator().manual_seed(0)
    noisy = clean + NOISE * torch.randn(clean.shape, generator=generator)
    seen = torch.rand(clean.shape, generator=generator) < 0.5
    rows = lista.to_patches(noisy, SIDE)  # nothing is learned from the clean photograph
    rows = rows[torch.randperm(len(rows), generator=generator)[:10_000]]

    def psnr(image):
        return float(-10 * (image - clean).square().mean().log10())

    def timed(work, *arguments):
        start = time.perf_counter()
        return work(*arguments), time.perf_counter() - start

    print(f"Noisy: {psnr(noisy):.1f} dB. With half its pixels lost: {psnr(clean * seen):.1f} dB.")
    scores = {}
    for name, route in ("lista", with_lista), ("scikit-learn", with_scikit_learn):
        (atoms, coder, masked), learning = timed(route, rows - rows.mean(1, keepdim=True))
        denoised, denoising = timed(denoise, noisy, atoms, coder)
        filled, filling = timed(inpaint, clean * seen, seen, atoms, masked)
        scores[name] = psnr(denoised), psnr(filled)
        print(
            f"{name:<13} learned in {learning:.2f} s; denoised to {psnr(denoised):.1f} dB in "
            f"{denoising:.2f} s; inpainted to {psnr(filled):.1f} dB in {filling:.2f} s"
        )
    return scores


def sample_photograph():
    return np.mean(load_sample_image("china.jpg")[100:356, 50:306], 2) / 255


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    main(lista.load_images(sys.argv[1], "full").images[0] if sys.argv[1:] else sample_photograph())
