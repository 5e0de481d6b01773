"""What one run may still buy."""

from decimal import Decimal

from tollspark.collect.settings import CollectSettings, QuerySettings


class BudgetSpent(Exception):
    """The smallest possible request might cost more than is left."""


def worst_cost_of_result(query: QuerySettings) -> int:
    """Give the most posts that one result is billed as: it can bring the post it quotes and the one it answers."""
    return 3 if query.buys_originals else 1


class Budget:
    """A run's spending, which is counted in whole posts so that rounding cannot overspend."""

    def __init__(self, settings: CollectSettings) -> None:
        self._limit = int(Decimal(str(settings.budget_usd)) / Decimal(str(settings.usd_per_post)))
        self.spent = 0

    @property
    def left(self) -> int:
        """The number of posts that the run may still be billed for."""
        return self._limit - self.spent

    def page_size(self, query: QuerySettings, smallest: int, largest: int) -> int:
        """Choose the largest page that is affordable at its dearest. Raise BudgetSpent if `smallest` is not."""
        size = min(largest, self.left // worst_cost_of_result(query))
        if size < smallest:
            raise BudgetSpent
        return size
