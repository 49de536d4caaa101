"""Knowing a run's outside method and learner again, since an edit makes another experiment of them."""

from cdcwm_agent.data.tasks import digest_of
from cdcwm_agent.evaluation.protocols import PROTOCOLS
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.methods import METHODS
from cdcwm_agent.policies import LEARNERS
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.description import Description
from cdcwm_agent.source_digest import source_digest


def code_of(run: Config | Description) -> str | None:
    """None if both are ours."""
    digests = [source_digest(METHODS.find(run.method), run.method)]
    digests += [source_digest(LEARNERS.find(run.learner), run.learner)] if run.learner else []
    return digest_of(digests) if any(digests) else None


def protocols_code(scoring: Scoring) -> dict[str, str | None]:
    """Of the outside ones, by name."""
    return {name: source_digest(PROTOCOLS.find(name)[0], name) for name in scoring.protocols if name not in PROTOCOLS}
