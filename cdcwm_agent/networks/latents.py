"""The released import path of C-DCWM's latent spaces."""

from cdcwm_agent.backends.cpu import FusedCategorical  # noqa: F401
from cdcwm_agent.methods.cdcwm.latents import *  # noqa: F403
