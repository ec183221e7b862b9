"""The stochastic latent: bits that say what the next frame holds, and an LSTM that guesses them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rcrl_modules.agents.simple.layers import Condition, Embedding, Halve, drawn, positions_left
from rcrl_modules.agents.simple.settings import WORD, WorldSettings

HIDDEN = 128
NOISE = 0.1
USED = 0.8  # The share of training rows that get any bits, so that the model can do without.


class Latent(nn.Module):
    place_values: Tensor

    def __init__(
        self, shape: list[int], actions: int, context: int, settings: WorldSettings
    ) -> None:
        """`shape` is that of a stack with one more frame, and `context` the LSTM's input size."""
        super().__init__()
        width, bits = settings.width, settings.latent_bits
        self.words, self.guessed = bits // WORD, settings.guessed_bits
        self.embed, self.act = Embedding(shape[0], width, shape[1:]), Condition(actions, width)
        halvings = (x for _ in range(settings.depth) for x in (Halve(width, width), nn.ReLU()))
        self.to_bits = nn.Sequential(
            *halvings,
            nn.Flatten(),
            nn.Linear(positions_left(shape[1:], settings.depth) * width, bits),
            # Without it, every bit soon sticks at one value.
            nn.BatchNorm1d(bits, affine=False, track_running_stats=False),
        )
        self.start = nn.Linear(context, 3 * HIDDEN)
        self.lstm = nn.LSTMCell(HIDDEN, HIDDEN)
        self.word_vectors = nn.Embedding(2**WORD, HIDDEN)
        self.to_word = nn.Linear(HIDDEN, 2**WORD)
        self.register_buffer("place_values", 2 ** torch.arange(WORD), persistent=False)

    def infer(
        self, frames: Tensor, action: Tensor, context: Tensor, warmth: float
    ) -> tuple[Tensor, Tensor]:
        """The bits of `frames`, which end with the coming change, and the LSTM's loss by row."""
        soft = self.to_bits(self.act(self.embed(frames), action)).float()
        soft = (soft + NOISE * torch.randn_like(soft)).tanh()
        words = ((soft > 0).unflatten(1, (-1, WORD)) * self.place_values).sum(-1)
        logits = self._run(context.detach(), words)[0]
        loss = cross_entropy(logits.transpose(1, 2), words, reduction="none").mean(1) / WORD

        def rows(share: float) -> Tensor:
            return torch.rand_like(soft[:, :1]) < share

        hard = self._bits(words)
        if self.guessed:
            hard = hard.where(torch.rand_like(soft) >= self.guessed * warmth, self.guess(context))
        bits = soft + rows(warmth) * (hard - soft).detach()  # Gradients pass straight through.
        return bits * rows(USED), loss

    @torch.no_grad()
    def guess(self, context: Tensor) -> Tensor:
        return self._bits(self._run(context)[1])

    def _run(self, context: Tensor, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each word's logits given those before it, and the words: `known`, or else drawn."""
        x, *state = self.start(context).chunk(3, 1)
        logits, words = [], []
        for n in range(self.words):
            state = self.lstm(x, tuple(state))
            logits.append(self.to_word(state[0]).float())
            words.append(drawn(logits[-1]) if known is None else known[:, n])
            x = self.word_vectors(words[-1])
        return torch.stack(logits, 1), torch.stack(words, 1)

    def _bits(self, words: Tensor) -> Tensor:
        return 2.0 * (words[..., None] & self.place_values).bool().flatten(1) - 1
