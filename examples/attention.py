"""A method of your own: the transitions of a context attend to one another before they are pooled into z."""

from torch import Tensor, nn

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.whole_context import WholeContext

WIDTH, HEADS = 64, 4


class Attention(WholeContext):
    def build_encoder(self) -> None:
        self.embedding = self.architecture.mlp(self.token_size, [WIDTH], WIDTH)
        self.attention = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, dropout=0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, self.settings.z_size)

    def encode(self, context: Transitions) -> Tensor:
        attended = self.attention(self.embedding(self.tokens(context)))  # (task, transition, WIDTH)
        return self.head(attended.mean(1)).tanh()
