"""Changes to torch that are undone when their block ends."""

import contextlib
from collections.abc import Callable
from typing import Any


class Patches(contextlib.ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        """Raises AttributeError if this torch has no such name, so that no hook is silently useless."""
        inherited = isinstance(owner, type) and name not in vars(owner)
        old = vars(owner)[name] if isinstance(owner, type) and not inherited else getattr(owner, name)
        setattr(owner, name, value)
        self.callback(*((delattr, owner, name) if inherited else (setattr, owner, name, old)))

    def add(self, owner: Any, name: str, value: Any) -> None:
        setattr(owner, name, value)
        self.callback(delattr, owner, name)

    def before(self, owner: Any, name: str, observe: Callable[..., object]) -> None:
        """Call `observe` with the arguments of each call of a function."""
        original = getattr(owner, name)

        def hooked(*args: Any, **kwargs: Any) -> Any:
            observe(*args, **kwargs)
            return original(*args, **kwargs)

        self.set(owner, name, hooked)
