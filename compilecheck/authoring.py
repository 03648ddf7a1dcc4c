"""What a scenario file imports. Standard library only: it is loaded beside any torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, overload

Value = bool | int | float | str | None
# The parameters that `variations=True` adds to a scenario, with the values that change nothing.
VARIED: dict[str, Value] = {"variation": "plain", "stretch": 0, "axis": 0, "backward": True}


@dataclass(frozen=True)
class _Param:
    default: Value
    sweep: tuple[Value, ...] = ()
    range: tuple[int, int] | None = None


def Param(default: Value, *, sweep: Iterable[Value] = (), range: tuple[int, int] | None = None) -> Any:
    """Declare a parameter, as the default of a scenario's argument.

    `check` uses `default`, `sweep` tries the `sweep` values, and `bisect --dim` searches `range`,
    both ends included. The first parameter with a range is the scenario's main size.
    """
    if range is not None and not (len(range) == 2 and range[0] <= range[1]):
        raise ValueError(f"range must be (low, high) with low <= high, not {range!r}")
    return _Param(default, tuple(sweep), range)


class Case:
    """What to compile, and what to call it with.

    `backward` also differentiates the outputs. `reference` computes the expected result where `fn`
    in eager mode is not the last word. Other keywords go to `torch.compile`.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        *inputs: Any,
        backward: bool = False,
        reference: Callable[..., Any] | None = None,
        **compile_options: Any,
    ) -> None:
        self.fn = fn
        self.inputs = inputs
        self.backward = backward
        self.reference = reference
        self.compile_options = compile_options


Builder = Callable[..., Case]
Expectation = str | Callable[..., str | None] | None


@dataclass(frozen=True)
class _Scenario:
    build: Builder
    device: str
    timeout: float | None
    known: str | None
    expect: Expectation
    variations: bool
    limits: dict[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Case:
        return self.build(*args, **kwargs)


@overload
def scenario(build: Builder, /) -> Builder: ...
@overload
def scenario(
    *,
    device: str = ...,
    timeout: float | None = ...,
    known: str | None = ...,
    expect: Expectation = ...,
    variations: bool = ...,
    max_graph_breaks: int | None = ...,
    max_recompiles: int | None = ...,
    max_compile_seconds: float | None = ...,
    max_slowdown: float | None = ...,
) -> Callable[[Builder], Builder]: ...
def scenario(
    build: Builder | None = None,
    /,
    *,
    device: str = "cpu",
    timeout: float | None = None,
    known: str | None = None,
    expect: Expectation = None,
    variations: bool = False,
    max_graph_breaks: int | None = None,
    max_recompiles: int | None = None,
    max_compile_seconds: float | None = None,
    max_slowdown: float | None = None,
) -> Any:
    """Mark a function that returns a `Case` as a scenario.

    Its arguments are the parameters; one named `device` receives the device instead. `timeout` is in
    seconds per trial. `known` names the catalogue entry that the scenario is about. `expect` is for
    pytest: a signature id or catalogue name, or a function of the parameters that returns one or None.
    With `variations`, a sweep also tries the case's inputs in other sizes, layouts and values.
    A trial that goes beyond one of the `max_` limits fails, unless the command gives a limit of its own.
    """
    limits = {
        "max_graph_breaks": max_graph_breaks,
        "max_recompiles": max_recompiles,
        "max_compile_seconds": max_compile_seconds,
        "max_slowdown": max_slowdown,
    }

    def mark(function: Builder) -> Builder:
        return _Scenario(function, device, timeout, known, expect, variations, limits)

    return mark(build) if build else mark
