# Unrolled ADMM; for a gallery of labelled samples, trained on its folds.
arch: null
