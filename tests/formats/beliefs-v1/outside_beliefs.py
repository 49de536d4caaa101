"""Methods from outside the package, whose beliefs hold our classes."""

from torch import nn

from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Belief
from cdcwm_agent.methods.context import RunningMean
from cdcwm_agent.methods.whole_context import WholeContext


class Unordered(WholeContext):
    def build_encoder(self):
        self.head = nn.Linear(self.token_size, self.settings.z_size)

    def encode(self, context):
        return self.head(self.tokens(context)).amax(1).tanh()


class Ordered(WholeContext):
    ordered = True

    def build_encoder(self):
        self.gru = nn.GRU(self.token_size, self.settings.z_size, batch_first=True)

    def encode(self, context):
        return self.gru(self.tokens(context))[0][:, -1]


class Latest:
    def __init__(self, transitions):
        self.transitions = transitions


class Smoothing(Belief):
    """Stays near its latest action."""

    def __init__(self, inner):
        self.inner, self.latest = inner, None

    def observe(self, transitions, which):
        self.inner.observe(transitions, which)
        self.latest = Latest(transitions)

    def start_episode(self, which):
        self.inner.start_episode(which)

    def act(self, observations, sample):
        actions = self.inner.act(observations, sample)
        return actions if self.latest is None else 0.9 * actions + 0.1 * self.latest.transitions.actions


class SmoothMean(METHODS["focal"]):
    def belief(self, copies, inference):
        return Smoothing(RunningMean(self, copies, window=3))


class SmoothPrompt(METHODS["prompt-dt"]):
    def belief(self, copies, inference):
        return Smoothing(super().belief(copies, inference))
