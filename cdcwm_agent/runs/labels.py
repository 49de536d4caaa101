"""Names that tell apart whatever may not be averaged together."""

from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.runs.config import Config, preset_scoring, setting_text

# These choose which scores are taken, and change none of them.
SELECTING = ("protocols", "splits", "adaptation", "curve_points", "disentanglement")


def label(config: Config, scoring: Scoring, inference: Inference) -> str:
    """The method, then each departure from its preset: `cdcwm-fit,cql,model.horizon=5`."""
    return scored_label(training_label(config), preset_scoring(config.preset, config.version), scoring, inference)


def training_label(config: Config) -> str:
    """The part of a label that needs the method's code. A run records it."""
    departures = (each for each in config.departures().items() if not each[0].startswith("scoring."))
    return ",".join([config.method, *config.other_learner(), *(setting_text(*each) for each in departures)])


def scored_label(trained: str, usual: Scoring, scoring: Scoring, inference: Inference) -> str:
    """A `training_label`, with how the scores depart from the `usual` ones."""
    method, *parts = trained.split(",")
    for group, given, default, named_elsewhere in (
        ("scoring", scoring, usual, SELECTING),
        ("inference", inference, Inference(), ("model_fit", "planner")),
    ):
        changes = given.changes_from(default)
        parts += [setting_text(f"{group}.{key}", value) for key, value in changes.items() if key not in named_elsewhere]
    return ",".join([method + inference.suffix, *parts])
