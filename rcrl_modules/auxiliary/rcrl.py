"""RCRL: tells whether two state-actions share a segment."""

from dataclasses import dataclass
from statistics import fmean

from tensordict import TensorDictBase

from rcrl_modules.data.diagnosis import chance_warning, separation
from rcrl_modules.models.discriminator import PairDiscriminator
from rcrl_modules.objectives.rcrl import PAIRINGS, RCRLLoss
from rcrl_modules.protocols import Auxiliary, Host, Needs
from rcrl_modules.settings import setting


@dataclass(kw_only=True)
class RCRL(Auxiliary):
    # triplet is the published form, and in_batch the fastest.
    pairing: str = setting("all_pairs", choices=PAIRINGS)
    hidden: int = setting(256, 1)  # The discriminator's width.

    def needs(self) -> Needs:
        partners = {"all_pairs": ["positive"], "triplet": ["positive", "negative"], "in_batch": []}
        wanted = partners[self.pairing]
        return Needs(partners=wanted, online=wanted, in_batch=self.pairing == "in_batch")

    def build(self, host: Host) -> RCRLLoss:
        embedding = host.embedding()
        discriminator = PairDiscriminator(host.embedding_features, self.hidden)
        return RCRLLoss(discriminator, embedding, pairing=self.pairing)

    def probe(self, module: RCRLLoss, pairs: TensorDictBase) -> dict[str, float]:
        assert module.encoder is not None
        x, y = (module.encoder(rows.copy())["embedding"] for rows in (pairs, pairs["positive"]))
        found = separation(x, y, pairs["segment_id"], pairs["is_self_pair"], module.discriminator)
        return {"discriminator_auc": found["discriminator_auc"]}

    def _column(self, key: str) -> str:
        return key

    def _advice(self, metrics: list[dict[str, float]]) -> dict[str, str]:
        auc = fmean(row.get("discriminator_auc", 1.0) for row in metrics[-3:])  # One is noisy.
        message = chance_warning(
            auc,
            int(metrics[-1]["updates"]),
            threshold="aux.threshold",
            strengthen="Set aux.gradient_ratio=0.3 or raise aux.weight",
        )
        return {"chance": message} if message else {}
