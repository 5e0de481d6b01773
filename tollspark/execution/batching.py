"""Sharing work out among Spark's tasks."""

import heapq
from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")


def balanced(items: Sequence[Item], costs: Sequence[float], n_cores: int, batch_cost: int) -> list[list[Item]]:
    """Share work out into batches of about equal cost, a whole number per core: each Spark task has a fixed cost."""
    rounds = -(-int(sum(costs)) // (batch_cost * n_cores))
    batches: list[list[Item]] = [[] for _ in range(min(len(items), n_cores * max(rounds, 1)))]
    loads = [(0.0, number) for number in range(len(batches))]
    for item, cost in sorted(zip(items, costs, strict=True), key=lambda pair: -pair[1]):
        load, number = heapq.heappop(loads)
        batches[number].append(item)
        heapq.heappush(loads, (load + cost, number))
    return batches
