"""The options of an engine that repeats a step until it settles."""

from dataclasses import dataclass

from ...core.checks import check_count, check_number
from ..base import BaseEngine


@dataclass(frozen=True, kw_only=True, eq=False)
class IterativeEngine(BaseEngine):
    """It stops after ``max_iterations``, or once a change is within its ``tolerance``."""

    max_iterations: int = 1000
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self.max_iterations, "max_iterations")
        check_number(self.tolerance, "The tolerance", least=0)
