"""What one run may still buy."""

from decimal import Decimal

from tollspark.collect.settings import CollectSettings, QuerySettings


class BudgetSpent(Exception):
    """The smallest possible request might cost more than is left."""


def worst_cost_of_result(query: QuerySettings) -> int:
    """In posts: a result can bring along both the post it quotes and the post it answers."""
    return 3 if query.retweet_originals else 1


class Budget:
    """Counts in whole posts, so that rounding cannot overspend."""

    def __init__(self, settings: CollectSettings) -> None:
        self._limit = int(Decimal(str(settings.budget_usd)) / Decimal(str(settings.usd_per_post)))
        self.spent = 0

    @property
    def left(self) -> int:
        return self._limit - self.spent

    def page_size(self, query: QuerySettings, smallest: int, largest: int) -> int:
        """The largest page that is affordable even at its dearest."""
        size = min(largest, self.left // worst_cost_of_result(query))
        if size < smallest:
            raise BudgetSpent
        return size
