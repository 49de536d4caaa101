"""What the observations themselves show about which row follows which. Nothing here depends on their units."""

import numpy as np

from contextual_envs.logs.table import Table

SAMPLE = 4096
MOST_COPIES = 1024  # that are looked for in one file
NEGLIGIBLE = 1e-4  # of an ordinary step
LEAP = 5  # ordinary steps
LEAP_OVER_NEIGHBOURS = 3  # so that neither a fast transient nor a spike is one


def sampled(places: np.ndarray, most: int = SAMPLE) -> np.ndarray:
    """At random, since a stride could match the length of an episode."""
    return places if len(places) <= most else places[np.random.default_rng(0).integers(len(places), size=most)]


def sizes(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The change in each column. A gap counts as none."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs(later - earlier), copy=False, posinf=0)


def ordinary(steps: np.ndarray) -> np.ndarray:
    """For each column, the size that nine steps in ten stay within."""
    return np.quantile(steps, 0.9, axis=0, method="lower") if len(steps) else np.zeros(steps.shape[1])


def continues(rows: Table, earlier: np.ndarray | slice, later: np.ndarray | slice) -> np.ndarray:
    """Whether the next observations of the `earlier` rows are the observations of the `later` ones."""
    seen, following, some = rows.observations, rows.next_observations, sampled(np.arange(len(rows)))
    assert following is not None
    with np.errstate(all="ignore"):
        allowed = NEGLIGIBLE * np.median(sizes(seen[some], following[some]), axis=0)
        if _fits_float32(seen[some]) != _fits_float32(following[some]):  # one of them was rounded on its way
            allowed = allowed + np.finfo(np.float32).eps * np.abs(seen[later])
        return ~(np.abs(following[earlier] - seen[later]) > allowed).any(axis=-1)


def share_continued(rows: Table, lags: np.ndarray) -> np.ndarray:
    """For each lag, the share of rows whose next observation is the observation that many rows on."""
    assert rows.next_observations is not None
    some = sampled(np.arange(len(rows)), 1024)
    some = sampled(some[(rows.observations[some] != rows.next_observations[some]).any(axis=1)], 128)
    later = some + lags[:, None]
    found = continues(rows, some, later % len(rows)) & (later >= 0) & (later < len(rows))
    return found.sum(axis=1) / max(len(some), 1)


def _fits_float32(values: np.ndarray) -> bool:
    return np.array_equal(values.astype(np.float32), values, equal_nan=True)


def kinship(rows: Table, earlier: np.ndarray, later: np.ndarray) -> float:
    """Larger if the `later` rows look more like the successors of the `earlier` ones."""
    some = sampled(np.arange(len(earlier)))
    earlier, later, seen = earlier[some], later[some], rows.observations
    if rows.next_observations is not None:
        moves = (rows.next_observations[earlier] != seen[earlier]).any(axis=1)
        return float((continues(rows, earlier, later) & moves).mean())
    steps, spread = np.median(sizes(seen[earlier], seen[later]), axis=0), _spread(rows)
    # A column that is equal along an axis, such as a clock along the copies, says nothing in that axis's favour.
    return float(np.median(spread[steps > 0] / steps[steps > 0])) if steps.any() else 0.0


def _spread(rows: Table) -> np.ndarray:
    """How far apart two unrelated rows usually are."""
    some = rows.observations[sampled(np.arange(len(rows)))]
    return np.median(sizes(some, np.random.default_rng(0).permutation(some)), axis=0)


def leaps(rows: Table, is_inner: np.ndarray) -> np.ndarray:
    """The rows from which most columns leap to the next observation, as at a reset. `is_inner` are ordinary steps."""
    seen, found = rows.observations, np.zeros(len(rows), bool)
    following = seen[1:] if rows.next_observations is None else rows.next_observations
    steps = sizes(seen[: len(following)], following)
    some = sampled(np.flatnonzero(is_inner[: len(steps)]))
    usual = ordinary(steps[some])
    if len(some) < 2 * LEAP or not (moving := usual > 0).any():
        return found
    places = np.flatnonzero(2 * (steps > np.where(moving, LEAP * usual, np.inf)).sum(axis=1) > moving.sum())
    limit = np.where(moving, LEAP * usual, np.inf)
    for beside in (places - 1, places + 1):
        counts = (beside >= 0) & (beside < len(steps)) & is_inner[beside.clip(0, len(steps) - 1)]
        limit = np.maximum(limit, LEAP_OVER_NEIGHBOURS * steps[beside.clip(0, len(steps) - 1)] * counts[:, None])
    found[places] = 2 * (steps[places] > limit).sum(axis=1) > moving.sum()
    return found


def surprises(rows: Table, is_inner: np.ndarray) -> np.ndarray:
    """The rows whose next observation a linear model of the `is_inner` steps misses in many columns.

    This finds resets that are too small to be leaps. It finds collisions too, so only a pattern of them means anything.
    """
    seen, found = rows.observations, np.zeros(len(rows), bool)
    following = seen[1:] if rows.next_observations is None else rows.next_observations
    some = sampled(np.flatnonzero(is_inner[: len(following)]))
    inputs = np.column_stack([seen[some], rows.actions[some]]).astype(float)
    if len(some) < 5 * (inputs.shape[1] + 1):
        return found
    centre, scale = inputs.mean(axis=0), inputs.std(axis=0) + np.finfo(float).tiny

    def features(places: np.ndarray | slice) -> np.ndarray:
        scaled = (np.column_stack([seen[places], rows.actions[places]]) - centre) / scale
        return np.column_stack([scaled, np.ones(len(scaled))])

    inputs, moves = features(some), following[some].astype(float) - seen[some]
    usual, is_fitted = ordinary(np.abs(moves)), np.ones(len(some), bool)
    if not (moving := usual > 0).any():
        return found
    for _ in range(2):  # the second fit leaves out any resets that spoilt the first
        weights = np.linalg.lstsq(inputs[is_fitted], moves[is_fitted])[0]
        misses = np.abs(moves - inputs @ weights)
        worst = (misses[:, moving] / usual[moving]).max(axis=1)
        is_fitted = worst <= np.quantile(worst, 0.85)
    limit = np.where(moving, 2 * ordinary(misses) + 0.1 * usual, np.inf)
    with np.errstate(all="ignore"):
        predicted = seen[: len(following)] + features(slice(len(following))) @ weights
    # One column alone may be a clock that starts again.
    found[: len(following)] = (sizes(predicted, following) > limit).sum(axis=1) >= max(moving.sum() / 4, 2)
    return found


def run_on_smoothly(rows: Table, ends: np.ndarray, is_inner: np.ndarray) -> bool:
    """Whether a reset would stand out, and none does in the steps at the places `ends` or just after them."""
    assert rows.next_observations is not None
    steps = sizes(rows.observations, rows.next_observations)
    around = steps[ends], steps[ends + 1]
    if not any(each.any() for each in around):
        return True
    inner = steps[sampled(np.flatnonzero(is_inner))]
    usual = ordinary(inner)
    if not (moving := usual > 0).any():
        return False
    is_smooth = np.median(inner, axis=0) < _spread(rows) / 2
    is_ordinary = np.maximum(*(np.median(each, axis=0) for each in around)) < 1.5 * usual
    is_surprise = surprises(rows, is_inner)
    is_expected = max(is_surprise[ends].mean(), is_surprise[ends + 1].mean()) < 0.5
    return bool(is_expected and 2 * (is_smooth & is_ordinary)[moving].sum() > moving.sum())


def interleaving(rows: Table) -> int | None:
    """The number of copies that seem to take turns: rows so far apart are alike, and neighbours are not."""
    if rows.next_observations is not None:
        if share_continued(rows, np.array([1]))[0] > 0.25:
            return None
        shares = share_continued(rows, np.arange(1, min(MOST_COPIES, len(rows) // 2 + 1) + 1))
        return int(shares.argmax()) + 1 if shares.max() >= 0.4 else None
    seen, most, is_last = rows.observations, min(MOST_COPIES // 16, len(rows) // 8), rows.ends > 0
    if most < 2 or not len(some := sampled(np.flatnonzero(~is_last[:-most]), 256)):
        return None
    steps = np.array([np.median(sizes(seen[some], seen[some + lag]), axis=0) for lag in range(1, most + 1)])
    moving = steps[0] > 0
    # A daily cycle also comes back after so many rows, but smoothly, or else exactly.
    first, second = seen[some + 1] - seen[some], seen[some + 2] - seen[some + 1]
    is_rough = sizes(first, second).mean(axis=0) > 0.8 * sizes(seen[some], seen[some + 1]).mean(axis=0)
    is_close = (steps > 1e-6 * steps[0]) & (3 * steps < steps[0]) & is_rough
    lags = np.flatnonzero(2 * is_close.sum(axis=1) > moving.sum()) + 1
    return int(lags[0]) if len(lags) and len(some) >= 32 else None
