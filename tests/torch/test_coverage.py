"""Every compiled call is seen, and a pass says which were compared."""

import pytest

from compilecheck.render import phrases

BACKEND = """
import copy, threading
from torch.utils.checkpoint import checkpoint
runs = []
def backend(graph, inputs):
    def run(*args):
        runs.append(1)
        y, *rest = graph(*args)
        return (y + 1 if {wrong} else y, *rest)
    return run
x = torch.randn(4, requires_grad=True)
"""
ROUTES = {
    "torch.compiler": (1, "torch.compiler.compile(lambda x: x.sin(), backend=backend)(x)"),
    "class": (
        1,
        "@torch.compile(backend=backend)\nclass Net(torch.nn.Module):\n    def forward(self, x):\n"
        "        return x.sin()\nNet()(x)",
    ),
    "deep copy": (1, "copy.deepcopy(torch.compile(torch.nn.Linear(4, 4), backend=backend))(x)"),
    "in backward": (1, "x.register_hook(torch.compile(lambda g: g * 2, backend=backend))\nx.sum().backward()"),
    "recomputed": (
        2,
        "checkpoint(torch.compile(lambda x: x.sin(), backend=backend), x, use_reentrant=True).sum().backward()",
    ),
    "recomputed lazily": (
        2,
        "f = torch.compile(lambda x: x.sin(), backend=backend)\n"
        "checkpoint(lambda x: f(x).cos(), x, use_reentrant=False).sum().backward()",
    ),
    "threads": (
        2,
        "meet = threading.Barrier(2)\n@torch.compile(backend=backend)\ndef f(x):\n    meet.wait()\n    return x.sin()\n"
        "threads = [threading.Thread(target=f, args=(x,)) for _ in range(2)]\n"
        "for act in ('start', 'join'):\n    for each in threads:\n        getattr(each, act)()",
    ),
}
# As if the time for comparing had been used up.
THINNED = """
from compilecheck.worker.compare import schedule
import gc
schedule._SHARE = 0
next(each for each in gc.get_objects() if type(each) is schedule.Schedule)._free = 0
"""
LOOP = "f = torch.compile(lambda x: x.sin(), backend=backend, dynamic=False)\n"
LOOP += "for _ in range(20):\n    f(x).sum().backward()\n"


@pytest.mark.parametrize("route", ROUTES)
def test_a_call_is_seen(verdict, route):
    calls, script = ROUTES[route]
    healthy = verdict(BACKEND.format(wrong=False) + script).trial
    assert (healthy.status, healthy.coverage.compared) == ("pass", calls), healthy
    wrong = verdict(BACKEND.format(wrong=f"len(runs) == {calls}") + script)
    assert wrong.trial.kind == "mismatch" and "ran out of time" not in str(wrong.failure.location)


def test_a_route_that_no_code_of_ours_knows_is_compared_graph_by_graph(verdict):
    script = "f = torch._dynamo.optimize(backend)(lambda x: x.sin())\nf(x).sum().backward()"
    covered = verdict(BACKEND.format(wrong=False) + script).trial.coverage
    assert (covered.levels, covered.compared, covered.gradients, covered.graphs) == (["graph"], 1, 1, 1)
    assert verdict(BACKEND.format(wrong=True) + script).trial.kind == "mismatch"


def test_cheap_calls_are_all_compared(verdict):
    covered = verdict(BACKEND.format(wrong=False) + LOOP).trial.coverage
    assert phrases.coverage(covered) == "Compared 20 calls and the gradients of 20, in 1 graph."


def test_costly_calls_are_thinned_out_unless_asked_for(verdict):
    script = THINNED + BACKEND.format(wrong="len(runs) == 10") + LOOP
    covered = verdict(script).trial.coverage
    assert (covered.calls, covered.compared) == (20, 3) and "--every-call" in covered.uncompared[0]
    assert verdict(script, every_call=True).failure.explanation.call == 10


def test_a_late_graph_is_compared_at_its_first_call(first_verdict):
    found = first_verdict(THINNED + BACKEND.format(wrong="len(y) == 7") + LOOP + "f(torch.ones(7))")
    assert "call 21 went wrong" in found.failure.explanation.text and "a new graph" in found.failure.explanation.text


DYNAMIC = "f = torch.compile(lambda x: x.sin(), backend=backend, dynamic=True)\n"


@pytest.mark.parametrize(
    ("wrong", "last"),
    [
        ("len(y) == 200", "torch.ones(200)"),
        ("args[-1].storage_offset()", "torch.ones(6)[1:]"),
    ],
)
def test_a_reused_graph_is_compared_at_each_new_shape_and_alignment(first_verdict, wrong, last):
    script = DYNAMIC + f"for _ in range(20):\n    f(torch.ones(5))\nf({last})"
    assert first_verdict(THINNED + BACKEND.format(wrong=wrong) + script).failure.explanation.call == 21


def test_of_very_many_shapes_those_with_a_new_remainder_or_magnitude_are_compared(verdict):
    script = DYNAMIC + "for n in [*range(128, 6400, 64), 6401]:\n    f(torch.ones(n))"
    covered = verdict(THINNED + BACKEND.format(wrong=False) + script).trial.coverage
    assert f"{covered.calls - covered.compared} new shapes" in covered.uncompared[-1] and covered.compared < 40
    assert verdict(THINNED + BACKEND.format(wrong="len(y) % 64") + script).trial.kind == "mismatch"


def test_a_program_can_be_ended_early(verdict):
    trial = verdict(BACKEND.format(wrong="len(runs) > 5") + LOOP, calls=5).trial
    assert (trial.status, trial.coverage.calls, trial.coverage.gradients) == ("pass", 5, 5)
    assert "--calls" in trial.coverage.uncompared[0]


DATASET = """
class Row:
    @property
    def __dict__(self):
        raise SystemExit("the dataset was copied")
class Trainer:
    def __init__(self):
        self.unused, self.log = [Row() for _ in range(1000)], list(range(1000))
    @torch.compile(backend="eager")
    def step(self, x):
        self.log.append(0)
        return x / len(self.unused)
trainer = Trainer()
for _ in range(2):
    trainer.step(torch.ones(2))
assert len(trainer.log) == 1002
"""


def test_large_data_is_copied_only_if_the_call_uses_it(verdict):
    trial = verdict(DATASET).trial
    assert (trial.status, trial.coverage.compared) == ("pass", 2), trial


def test_a_replay_prints_nothing(verdict):
    script = (
        "import contextlib, io\n@torch.compile(backend='eager')\ndef f(x):\n    print('once')\n    return x + 1\n"
        "with contextlib.redirect_stdout(io.StringIO()) as out:\n    f(torch.ones(1))\n"
        "assert out.getvalue() == 'once\\n'"
    )
    assert verdict(script).trial.status == "pass"


def test_many_compiled_functions_in_a_loop_that_breaks_the_graph(verdict):
    functions = ", ".join(f"lambda x: x + {n}" for n in range(12))
    script = f"""
        inner = [torch.compile(function, backend="eager") for function in ({functions})]
        @torch.compile(backend="eager")
        def outer(x):
            for function in inner:
                x = function(x)
                torch._dynamo.graph_break()
            return x
        outer(torch.ones(2))
    """
    trial = verdict(script).trial
    assert (trial.status, trial.coverage.graphs, trial.coverage.recompiles) == ("pass", 12, 0), trial
