"""Names that tell apart whatever may not be averaged together."""

from typing import Any

from cdcwm_agent.evaluation.scoring import SCORING_PRESETS, Scoring
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.runs.config import Config, setting_text

# These choose which scores are taken, and change none of them.
SELECTING = ("protocols", "splits", "adaptation", "curve_points", "disentanglement")


def label(config: Config, scoring: Scoring, inference: Inference) -> str:
    """The method, then each departure from its preset: `cdcwm-fit,cql,model.horizon=5`."""
    changes: dict[str, Any] = config.but(scoring=SCORING_PRESETS[config.preset]).departures()
    for group, given, default, named_elsewhere in (
        ("scoring", scoring, SCORING_PRESETS[config.preset], SELECTING),
        ("inference", inference, Inference(), ("model_fit", "planner")),
    ):
        changes |= {
            f"{group}.{key}": value for key, value in given.changes_from(default).items() if key not in named_elsewhere
        }
    return ",".join(
        [
            config.method + inference.suffix,
            *config.other_learner(),
            *(setting_text(*change) for change in changes.items()),
        ]
    )
