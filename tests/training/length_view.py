"""A whole view in one file: a post's length, on a target where longer posts are more positive."""

from dataclasses import dataclass

import numpy as np

from tollspark.core.stored import stored
from tollspark.model.views import View
from tollspark.training.targets import ViewFit, ViewPlan
from tollspark.training.tasks import Call


@stored("length_view", "usual")
@dataclass(frozen=True)
class LengthView(View):
    usual: float

    def log_odds(self, batch, rows):
        excess = np.diff(batch.tokens.post_starts)[rows] - self.usual
        return np.where(excess[:, None] == 0, np.nan, np.outer(excess, [-20, 0, 20]))


class LengthTrainer:
    def fit(self, target, base, method):
        usual = float(np.median(np.diff(target.batch.tokens.post_starts)[target.used]))
        return ViewFit(LengthView(usual), [{"name": "length", "final_weight": 0.5}])


class LengthPlan(ViewPlan):
    @staticmethod
    def is_on(method):
        return True

    def trainers(self, training, posts):
        return {name: [Call("length", LengthTrainer, ())] for name in posts}
