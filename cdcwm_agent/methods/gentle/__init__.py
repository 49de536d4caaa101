"""GENTLE, with its ensembles."""

from cdcwm_agent.methods.gentle.ensembles import HOLDOUT_LIMIT, HOLDOUT_SHARE, bootstrap_and_holdout
from cdcwm_agent.methods.gentle.method import ENSEMBLE_CHECKS, GENTLE, RECONSTRUCTION_WEIGHT, GENTLESettings

__all__ = [
    "ENSEMBLE_CHECKS",
    "GENTLE",
    "HOLDOUT_LIMIT",
    "HOLDOUT_SHARE",
    "RECONSTRUCTION_WEIGHT",
    "GENTLESettings",
    "bootstrap_and_holdout",
]
