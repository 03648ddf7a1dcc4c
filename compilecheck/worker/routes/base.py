"""What every route to the compiler provides."""

import abc

from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.patches import Patches


class Route(abc.ABC):
    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    @abc.abstractmethod
    def install(self, patches: Patches) -> None:
        """From now on, hand each call of what this route compiles to the observer."""
