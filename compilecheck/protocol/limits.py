"""How well a program has to compile, beyond giving the right values."""

import math
from dataclasses import dataclass
from typing import Any

from compilecheck.protocol.messages import Message


@dataclass(frozen=True)
class Limits(Message):
    """The fields have the names that settings, scenarios and suites use. None sets no limit."""

    max_graph_breaks: int | None = None
    max_recompiles: int | None = None
    max_compile_seconds: float | None = None
    max_slowdown: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if name in ("max_graph_breaks", "max_recompiles"):
                if type(value) is not int or value < 0:
                    raise ValueError(f"{name} must be a whole number, zero or more, not {value!r}")
            elif isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
                raise ValueError(f"{name} must be a number above zero, not {value!r}")

    @classmethod
    def of(cls, owner: object) -> "Limits":
        """From anything that has attributes of the same names."""
        return cls(**{name: getattr(owner, name) for name in vars(cls())})

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def over(self, defaults: "Limits") -> "Limits":
        return Limits(**given | self.given()) if (given := defaults.given()) else self

    @property
    def need_a_clock(self) -> bool:
        return self.max_compile_seconds is not None or self.max_slowdown is not None
