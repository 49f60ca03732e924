"""Each public call on a tiny and on a large input, beside scikit-learn's where it has one."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from sklearn.decomposition import MiniBatchDictionaryLearning

import lista
from scripts.benchmarks import peers
from scripts.benchmarks.tables import Table, duration
from scripts.benchmarks.timing import best, once
from scripts.benchmarks.workloads import Setting, gaussian

SIZES = (40, 12, 8), (50_000, 256, 64)  # rows, atoms, features
ALPHA = 0.1


def _timings(n_rows: int, n_atoms: int, n_features: int, device: torch.device) -> dict[str, float]:
    x, atoms = (part.astype(np.float32) for part in gaussian(n_rows, n_atoms, n_features, 11))
    tensor, place = torch.from_numpy(x).to(device), str(device)
    labels = np.arange(max(40, n_rows // 25)) % 4
    few, queries = (part + atoms[labels] for part in (x[: len(labels)], x[-len(labels) :]))
    training = once(lista.train_encoder, tensor, atoms, ALPHA)
    fitting = once(lista.SRC("learned", device=place).fit, few, labels)
    encoder, learned = training.result, fitting.result
    ranged = lista.train_encoder(tensor, atoms, (ALPHA / 3, 3 * ALPHA), steps=20)
    alphas, codes = torch.linspace(ALPHA / 2, 2 * ALPHA, n_rows), encoder(tensor).detach()
    transformer = lista.SparseCoder(atoms, alpha=ALPHA, device=place).fit(x)
    calls: dict[str, Callable[[], Any]] = {
        "`solve`": lambda: lista.solve(tensor, atoms, ALPHA),
        "`solve(sparse=True)`": lambda: lista.solve(tensor, atoms, ALPHA, sparse=True),
        "`SparseCoder.transform`": lambda: transformer.transform(x),
        "`encoder(x)`": lambda: encoder(tensor),
        "`encoder(x, alpha)`, one for each row": lambda: ranged(tensor, alphas),
        "`encoder.decode`": lambda: encoder.decode(codes),
        "`encoder.gap`": lambda: encoder.gap(tensor),
        "`encoder.refine`": lambda: encoder.refine(tensor),
        "`learn_dictionary`": lambda: lista.learn_dictionary(tensor, n_atoms, ALPHA),
        "`SRC.fit`, exact": lambda: lista.SRC(device=place).fit(few, labels),
        "`SRC.predict`, exact": lambda: learned.with_exact_coder().predict(queries),
        "`SRC.predict`, learned": lambda: learned.predict(queries),
        "`SRC.predict_proba`, learned": lambda: learned.predict_proba(queries),
        "`SRC.recognize`, learned": lambda: learned.recognize(queries),
        "`SRC.enroll` and `remove`, learned": lambda: learned.enroll(x[-2:], 4).remove(4),
    }
    found = {name: best(call).seconds for name, call in calls.items()}
    found |= {"`SRC.fit`, learned": fitting.seconds, "`train_encoder`": training.seconds}
    double = x[: len(few)].astype(np.float64), atoms.astype(np.float64), ALPHA
    routes = (best(peers.scikit_learn, *double, name) for name in ("lasso_cd", "lasso_lars"))
    coding = min(route.seconds for route in routes) * len(x) / len(few)
    with warnings.catch_warnings(action="ignore"):
        peer = MiniBatchDictionaryLearning(n_atoms, alpha=ALPHA, fit_algorithm="cd", random_state=0)
        learning = once(peer.fit, x).seconds
    return found | {"scikit-learn's `sparse_encode`": coding, "Its minibatch dictionary": learning}


def interfaces(setting: Setting) -> Iterator[Table]:
    tiny, large = (_timings(*size, setting.device) for size in SIZES)
    header = "Call", *("{:,} rows, {} atoms, {} features".format(*size) for size in SIZES)
    yield Table("interfaces", header, [[k, duration(tiny[k]), duration(large[k])] for k in tiny])
