"""How cleanly z separates the tasks' true parameters: DCI (Eastwood & Williams, 2018) and InfoMEC (Hsu et al., 2023).

Latents are (sample, latent) and factors (sample, factor). Samples with the same factors are one task. A score that is
undefined is None.
"""

import numpy as np
from scipy.stats import entropy
from sklearn.base import RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import mutual_info_classif
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import scale

FOLDS, MOST_SAMPLES = 5, 4000

Scores = dict[str, float | None]


def dci(latents: np.ndarray, factors: np.ndarray) -> Scores:
    """Importances come from one random forest per factor."""
    forest = RandomForestRegressor(10, random_state=0)
    importances = np.stack([forest.fit(latents, factor).feature_importances_ for factor in factors.T], 1)
    accuracy = _accuracy_in_new_tasks(forest, latents, factors)
    return separation(importances) | {"informativeness": accuracy, "tasks": len(np.unique(factors, axis=0))}


def separation(importances: np.ndarray) -> Scores:
    """DCI's first two scores, from (latent, factor) importances."""
    latents, factors = importances.shape
    used = importances[importances.any(1)]
    disentanglement = completeness = None
    if factors > 1 and len(used):
        disentanglement = float(np.average(1 - entropy(used, base=factors, axis=1), weights=used.sum(1)))
    if latents > 1 and importances.any(0).all():
        completeness = float(np.mean(1 - entropy(importances, base=latents, axis=0)))
    return {"disentanglement": disentanglement, "completeness": completeness}


def infomec(latents: np.ndarray, factors: np.ndarray) -> Scores:
    """For mutual information, each distinct value of a factor is a class."""
    classes = [np.unique(factor, return_inverse=True)[1] for factor in factors.T]
    ranges, inputs = np.ptp(latents, axis=0), scale(latents)
    shares = np.stack(
        [
            mutual_info_classif(inputs, labels, n_neighbors=10, random_state=0) / entropy(np.bincount(labels))
            for labels in classes
        ]
    )[:, ranges > ranges.max() / 20]
    # If every factor has a value of its own in each task, their classes are all the same.
    shares_values = min(map(np.max, classes)) + 1 < len(np.unique(factors, axis=0))
    return {
        "modularity": _concentration(shares) if shares_values else None,
        "explicitness": _accuracy_in_new_tasks(Ridge(0.01 * len(inputs)), inputs, factors),
        "compactness": _concentration(shares.T),
    }


def _concentration(shares: np.ndarray) -> float | None:
    """1 where each column has a single entry, and 0 where each is even."""
    if len(shares) < 2 or not shares.size or (shares.sum(0) < 1e-12).any():
        return None
    even = 1 / len(shares)
    return float((np.mean(shares.max(0) / shares.sum(0)) - even) / (1 - even))


def _accuracy_in_new_tasks(model: RegressorMixin, latents: np.ndarray, factors: np.ndarray) -> float | None:
    """R², from 0. Within the tasks that a model has met, any z that tells them apart would score 1."""
    distinct, tasks = np.unique(factors, axis=0, return_inverse=True)
    if len(distinct) < FOLDS:
        return None
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(latents))[:MOST_SAMPLES]
    folds = PredefinedSplit(rng.permutation(len(distinct))[tasks.ravel()[rows]] % FOLDS)
    fits = [r2_score(each, cross_val_predict(model, latents[rows], each, cv=folds)) for each in factors[rows].T]
    return float(np.mean(np.maximum(fits, 0)))
