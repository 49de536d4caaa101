"""How cleanly z separates the tasks' true parameters: DCI (Eastwood & Williams, 2018) and InfoMEC (Hsu et al., 2023).

Latents are (sample, latent) and factors (sample, factor). A score that is undefined is None.
"""

import warnings

import numpy as np
from scipy.stats import entropy
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import mutual_info_classif
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mutual_info_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, scale

Scores = dict[str, float | None]


def dci(latents: np.ndarray, factors: np.ndarray) -> Scores:
    """Importances come from one random forest per factor. Informativeness is its R² on a held-out fifth."""
    fit, held_out = train_test_split(np.arange(len(latents)), test_size=0.2, random_state=0)
    forests = [RandomForestRegressor(10, random_state=0).fit(latents[fit], factor[fit]) for factor in factors.T]
    fits = [
        forest.score(latents[held_out], factor[held_out]) for forest, factor in zip(forests, factors.T, strict=True)
    ]
    importances = np.stack([forest.feature_importances_ for forest in forests], 1)
    return separation(importances) | {"informativeness": float(np.mean(fits))}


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


def infomec(latents: np.ndarray, factors: np.ndarray, discrete: bool = False) -> Scores:
    """Each distinct value of a factor is a class."""
    classes = [np.unique(factor, return_inverse=True)[1] for factor in factors.T]
    ranges = np.ptp(latents, axis=0)
    active = ranges > (0 if discrete else ranges.max() / 20)
    inputs = OneHotEncoder().fit_transform(latents) if discrete else scale(latents)

    def information(labels: np.ndarray) -> np.ndarray:
        if discrete:
            return np.array([mutual_info_score(labels, latent) for latent in latents.T])
        return mutual_info_classif(inputs, labels, discrete_features=False, n_neighbors=10, random_state=0)

    shares = np.stack([information(labels) / entropy(np.bincount(labels)) for labels in classes])[:, active]
    return {
        "modularity": _concentration(shares),
        "explicitness": float(np.mean([_explicitness(inputs, labels) for labels in classes])),
        "compactness": _concentration(shares.T),
    }


def _concentration(shares: np.ndarray) -> float | None:
    """1 where each column has a single entry, and 0 where each is even."""
    if len(shares) < 2 or not shares.size or (shares.sum(0) < 1e-12).any():
        return None
    even = 1 / len(shares)
    return float((np.mean(shares.max(0) / shares.sum(0)) - even) / (1 - even))


def _explicitness(inputs: np.ndarray, labels: np.ndarray) -> float:
    # The definition stops at 100 iterations.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LogisticRegression(C=np.inf, class_weight="balanced", max_iter=100).fit(inputs, labels)
    return 1 - log_loss(labels, model.predict_proba(inputs)) / np.log(labels.max() + 1)
