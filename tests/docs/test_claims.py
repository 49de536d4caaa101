"""The verdicts on the papers' claims."""

import claims
import numpy as np
import pytest
from claims import Gap
from papers import by_recipe
from recorded_scores import Score, Scores
from scipy import stats


def seeds(values):
    return {seed: Score(value) for seed, value in enumerate(values, 11)}


def scores(benchmark, protocol, split, metric, **by_method):
    named = {"benchmark": benchmark, "preset": "cpu-3", "protocol": protocol, "split": split}
    return Scores(
        (named | {"method": by_recipe()[method.replace("_", "-")], "seed": seed}, {metric: value, "tasks": []})
        for method, values in by_method.items()
        for seed, value in enumerate(values, 11)
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_gaps_interval_lies_between_welchs_and_that_with_one_sides_degrees_of_freedom(seed):
    first, second = np.random.default_rng(seed).normal([[800], [700]], [[20], [90]], (2, 3))
    size, half = Gap.between([seeds(first)], [seeds(second)])
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert size == pytest.approx((low + high) / 2)
    assert (high - low) / 2 <= half <= 4.303 * np.hypot(stats.sem(first), stats.sem(second))


@pytest.mark.parametrize(
    "size, half, theirs, verdict",
    [
        (90, 20, 100, "Yes"),
        (50, 20, 100, "Yes, but smaller"),
        (10, 20, 100, "No"),
        (10, 200, 100, "Unclear"),
        (10, 20, None, "Unclear"),
        (-30, 20, None, "No"),
    ],
)
def test_a_verdict_follows_from_the_interval(size, half, theirs, verdict):
    assert Gap(size, half).verdict(theirs) == verdict


def test_a_lead_is_over_our_best_rival_and_beside_that_over_the_papers_best():
    runs = scores("finger-speed", "few_shot", "id", "return", cdcwm=[9, 10, 11], dora=[7, 7, 7], focal=[1, 2, 3])
    assert claims.lead(runs, ["finger-speed"], ["focal", "dora"]) == ["358", "3 ± 2", "Yes, but smaller"]
    assert claims.lead(runs, ["finger-speed"], ["dora", "csro"])[1:] == ["", "Not run"]


def test_a_lead_in_disentanglement_is_judged_by_its_sign_alone():
    way = "disentanglement", "id+ood", "disentanglement"
    runs = scores("cheetah-ls", *way, cdcwm=[0.53, 0.54, 0.55], unicorn_sup=[0.5, 0.5, 0.5])
    assert claims.disentanglements_lead(runs) == ["another scale", "0.04 ± 0.02", "Yes"]


@pytest.mark.parametrize(
    "leads, cells",
    [
        ([50, 50, -50], ["2 of 3", "Yes"]),
        ([50, 5, 5], ["3 of 3", "Unclear"]),
        ([-50, -5, -5], ["0 of 3", "Unclear"]),
        ([-50, -50, 50], ["1 of 3", "No"]),
    ],
)
def test_a_first_place_within_the_noise_of_one_seed_decides_nothing(leads, cells):
    families = [[{11: Score(value, 10)} for value in (lead, -200, 0)] for lead in leads]
    assert claims.first_places(families) == cells
