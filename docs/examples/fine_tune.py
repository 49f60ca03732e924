"""Put a trained encoder inside a larger model, and train the whole of it on labels."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import lista


def main():
    torch.manual_seed(0)
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    x = x.float() / 16
    train, test = slice(0, None, 2), slice(1, None, 2)

    atoms = lista.learn_dictionary(x[train], 16, alpha=0.3, steps=50)
    encoder = lista.train_encoder(x[train], atoms, alpha=0.3, depth=2, steps=100)
    model, scores = nn.Sequential(encoder, nn.Linear(16, 10)), []

    for stage, tuned in ("frozen", False), ("fine-tuned", True):
        encoder.requires_grad_(tuned)
        groups = [{"params": encoder.parameters(), "lr": 3e-3}, {"params": model[1].parameters()}]
        optimizer = torch.optim.Adam(groups, lr=3e-2)
        model.train()
        for _ in range(200):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[train]), y[train]).backward()
            optimizer.step()
        scores.append(float((model.eval()(x[test]).argmax(1) == y[test]).float().mean()))
        print(f"With the encoder {stage}: {scores[-1]:.1%} of held-out digits")
    return scores


if __name__ == "__main__":
    main()
