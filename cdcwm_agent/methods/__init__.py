"""Methods by name. Adding one takes a file beside this and a line here."""

from cdcwm_agent.methods import cdcwm
from cdcwm_agent.methods.base import Method

METHODS: dict[str, type[Method]] = {
    "cdcwm": cdcwm.CDCWM,
}
