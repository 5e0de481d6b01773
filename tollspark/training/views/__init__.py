"""The registry of the views beyond words. Each is one module here, whose `PLAN` is its ViewPlan."""

import importlib
from typing import TYPE_CHECKING, Any

from tollspark.core.errors import InputError

if TYPE_CHECKING:
    from tollspark.training.views.base import ViewPlan

VIEWS = ["exported", "encoder", "classifier", "table"]
"""In the order of fitting. They are imported on first use, since scoring with words needs none of them."""


def plan_class(name: str) -> "type[ViewPlan]":
    """The plan of a registered view."""
    if name not in VIEWS:
        raise InputError(f"This model has a view, {name!r}, that this tollspark does not know. Upgrade tollspark.")
    return importlib.import_module(f"{__name__}.{name}").PLAN


def view_class(name: str) -> Any:
    """The class of a view that a model stores under this name."""
    return plan_class(name).view
