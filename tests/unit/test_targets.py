import ast
import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import PASSES

from compilecheck import UsageError
from compilecheck.cli.main import with_bare_dim
from compilecheck.settings import parse_bytes
from compilecheck.targets import cuda, reading, values

SCRIPT = """\
import torch
B, T = 2, 2**4  # größe
depth: int = 3
label = "é"; rate = 0.5
layer = torch.nn.Linear(48, 5)
def f():
    local = 9
if __name__ == "__main__":
    tokens = (12 +
              1)
    x = torch.randn(7, 48)
    w = torch.full((48,), 6)
"""


def read(source, encoding="utf-8"):
    Path("s.py").write_bytes(source.encode(encoding))
    return reading.read("s.py")


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_finds_variables_and_shape_literals(newline, encoding):
    target = read(SCRIPT.replace("\n", newline), encoding)
    assert {name: target.params[name].default for name in target.sizes} == {
        "B": 2,
        "T": 16,
        "depth": 3,
        "tokens": 13,
        "x_dim0": 7,
        "x_dim1": 48,
    }


def test_new_values_keep_every_line_in_place():
    changed = read(SCRIPT).text_at({"T": 5, "tokens": 100, "x_dim1": 3, "rate": 0.25})
    assert changed.count("\n") == SCRIPT.count("\n") and Path("s.py").read_text() == SCRIPT
    text = ast.unparse(ast.parse(changed))
    assert all(
        part in text
        for part in ("(2, 5)", "tokens = 100", "randn(7, 3)", "full((3,), 6)", "Linear(3, 5)", "rate = 0.25")
    )


def test_cuda_in_a_neighbour_counts():
    Path("pkg").mkdir()
    Path("pkg/__init__.py").write_text("from .inner import place")
    Path("pkg/inner.py").write_text("place = 'cuda:0'")
    assert read("import pkg").names_cuda
    assert not read("assert x.device.type != 'cuda'").names_cuda


def test_redirect_leaves_no_cuda():
    source = "x.cuda(0); torch.device('cuda', 1); f'cuda:{n}'; x.is_cuda"
    source += "; torch.cuda.current_device()"
    assert "cuda" not in ast.unparse(cuda.redirect(ast.parse(source)).body[1:]).replace(cuda.STAND_IN_NAME, "")


def test_values_take_their_parameters_types():
    assert read(SCRIPT).typed({"B": ["3"], "rate": ["1"], "label": ["7"]}) == {"B": [3], "rate": [1.0], "label": ["7"]}
    with pytest.raises(UsageError, match="whole number"):
        read(SCRIPT).typed({"B": ["1.5"]})


def test_a_huge_grid_is_refused():
    with pytest.raises(UsageError, match="1,000,000 points"):
        read(SCRIPT).grid({name: list(range(100)) for name in ("B", "T", "depth")})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("bisect --dim", "bisect --dim="),
        ("bisect a.py --dim -p n=1", "bisect a.py --dim= -p n=1"),
        ("bisect --dim cumprod", "bisect --dim= cumprod"),
        ("bisect --dim a.py", "bisect --dim= a.py"),
        ("bisect a.py --dim -4:4", "bisect a.py --dim -4:4"),
        ("bisect a.py --dim tokens", "bisect a.py --dim tokens"),
    ],
)
def test_bare_dim(typed, meant):
    assert with_bare_dim(typed.split()) == meant.split()


@given(st.one_of(st.text(), st.from_regex(r"\A[a-z=:,_0-9.GM-]{0,12}\Z")))
def test_any_text_is_a_value_or_a_usage_error(text):
    with contextlib.suppress(UsageError):
        dim = values.parse_dim(text)
        assert dim.bounds is None or dim.bounds[0] <= dim.bounds[1]
    with contextlib.suppress(UsageError):
        assert all(values.parse_assignments([text]).values())
    with contextlib.suppress(UsageError):
        assert type(values.convert("n", text, [1])) is int
    with contextlib.suppress(UsageError):
        assert parse_bytes(text) >= 0


@pytest.mark.parametrize(("gpus", "device", "names_cuda"), [(1, "cuda", True), (0, "cpu", False)])
def test_a_script_with_a_trainer_gets_the_gpu_that_the_trainer_would_take(cli, workers, gpus, device, names_cuda):
    jobs = []
    workers(lambda job: jobs.append(job) or PASSES, gpus=gpus)
    Path("train.py").write_text("import transformers\ntransformers.Trainer().train()")
    assert cli("check", "train.py").code == 0
    assert (jobs[0].device.name, jobs[0].names_cuda) == (device, names_cuda)
