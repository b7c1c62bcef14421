"""The default of an argument for which `None` means something."""

import enum
from typing import Literal


class Omitted(enum.Enum):
    """Stands for an argument that was left out, where `None` means something else."""

    OMITTED = enum.auto()

    def __repr__(self) -> str:
        return "..."


OMITTED: Literal[Omitted.OMITTED] = Omitted.OMITTED
