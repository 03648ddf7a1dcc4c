"""The variations on one example, and the samples of torch's own operators."""

import resource
from pathlib import Path

import pytest
import torch
from support import pinned

from compilecheck import Case
from compilecheck.running.request import Request
from compilecheck.targets import reading
from compilecheck.worker.samples.variations import vary


def varied(fn, *inputs, variation="plain", stretch=0, axis=0):
    torch.manual_seed(0)
    return vary(Case(fn, *inputs), variation, stretch, axis, False)


def shapes(case):
    return [tuple(each.shape) if isinstance(each, torch.Tensor) else each for each in case.inputs]


def test_other_arguments_follow_a_stretched_dimension():
    x = torch.randn(3, 4)
    assert shapes(varied(torch.mm, x, torch.randn(4, 5), stretch=33, axis=1)) == [(3, 33), (33, 5)]
    assert shapes(varied(torch.linalg.inv, torch.randn(4, 4), stretch=9)) == [(9, 9)]
    norm = varied(torch.nn.functional.layer_norm, x, (4,), torch.randn(4), stretch=17, axis=1)
    assert shapes(norm) == [(3, 17), (17,), (17,)]
    index = torch.tensor([[0, 1, 2, 3]])
    assert varied(torch.scatter, x, 1, index, x[:1], stretch=9, axis=1).inputs[2].equal(index)


def test_new_values_stay_in_range_and_do_not_overflow():
    (x,) = varied(torch.log, torch.tensor([2.0, 3.0]), stretch=100).inputs
    assert 2 <= x.min() < x.max() <= 3
    (x,) = varied(torch.prod, torch.tensor([2.0, 3.0]), stretch=8193).inputs
    assert x.prod().isfinite()


def test_layouts_keep_the_values_and_the_others_do_what_they_say():
    x = torch.randn(3, 4)
    for name, strides in (("noncontiguous", (8, 2)), ("transposed", (1, 3))):
        (y,) = varied(torch.Tensor.neg_, x, variation=name).inputs
        assert y.equal(x) and y.stride() == strides
    assert shapes(varied(torch.neg, x, variation="empty", axis=1)) == [(3, 0)]
    assert shapes(varied(torch.neg, x, variation="single")) == [(1, 1)]
    assert varied(torch.neg, x, variation="dynamic").compile_options == {"dynamic": True}
    (y,) = varied(torch.neg, x, variation="special").inputs
    assert {"inf", "-inf", "nan", "0.0", "-0.0"} <= set(map(str, y.flatten().tolist()))
    fused = varied(torch.neg, x, variation="fused", axis=1)
    assert fused.fn(*fused.inputs).equal(-x.sum(1))


def test_a_layout_that_eager_mode_itself_gets_wrong_is_passed_over():
    x = torch.randn(3, 4)
    with pytest.raises(ValueError, match="other values for this layout"):
        varied(lambda x: x.as_strided((3, 4), (4, 1)), x, variation="transposed")
    assert varied(torch.nn.functional.dropout, x, variation="transposed").inputs[0].stride() == (1, 3)


def test_on_a_gpu_a_cut_that_leaves_an_index_out_of_range_is_passed_over():
    class OnGpu(torch.Tensor):
        is_cuda = True

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    def pick(x, index):
        return x[index.clamp(max=len(x) - 1) if index.is_cuda else index]  # only the CPU checks it

    x, index = torch.randn(4), torch.tensor([3, 3]).as_subclass(OnGpu)
    assert shapes(varied(pick, x, index, stretch=9)) == [(9,), (2,)]
    with pytest.raises(ValueError, match="a bad index"):
        varied(pick, x, index, variation="single")


def test_a_stretch_that_would_give_a_huge_result_is_passed_over():
    with pytest.raises(ValueError, match="too many elements"):
        varied(torch.unbind, torch.randn(4), stretch=8193)


def test_a_stretch_that_would_fill_the_machine_never_gets_the_memory():
    granted, limits = [], resource.getrlimit(resource.RLIMIT_DATA)

    def cubic(x):
        granted.append(torch.empty(len(x), len(x), len(x)).numel())  # untouched, so it is harmless if it is granted
        return x

    assert shapes(varied(cubic, torch.randn(4), stretch=33)) == [(33,)]
    with pytest.raises(ValueError, match="too many elements"):
        varied(cubic, torch.randn(4), stretch=1025)
    assert set(granted) == {33**3} and resource.getrlimit(resource.RLIMIT_DATA) == limits


def test_what_eager_rejects_raises_eagers_error():
    with pytest.raises(RuntimeError, match="must be even"):
        varied(torch.nn.functional.glu, torch.randn(4), stretch=9)


OWN = """
import torch
from compilecheck import Case, scenario

@torch.library.custom_op("mine::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    if x.numel() == 0:
        raise ValueError("empty")
    return x.contiguous() * 2

double.register_fake(lambda x: torch.empty_like(x))  # wrong for an input that is not contiguous

@scenario(variations=True)
def doubled():
    return Case(lambda x: double(x), torch.randn(3, 4))
"""


def test_no_graph_is_set_aside(session):
    source = OWN + "@scenario(variations=True)\ndef nothing():\n    return Case(lambda x: None, torch.ones(2))"
    Path("own.py").write_text(source)
    with session.places.on(reading.read("own.py:nothing"), session.settings) as (target, where):
        trial = session.oracle.ask(Request(target, where, target.point({}))).trial
    assert trial.status == "invalid" and "no graph" in trial.reason


def test_a_users_operator_with_a_wrong_fake(cli):
    Path("own.py").write_text(OWN)
    words = ["-p", "variation=plain,transposed,empty", "-p", "stretch=0", "-p", "axis=0"]
    run = cli("sweep", "own.py", *words, "--jobs", 1)
    assert run.code == 1 and "1 distinct failure in 3 trials: 1 passed, 1 failed, 1 set aside." in run.text
    assert "compilecheck triage own.py -p variation=transposed" in run.out


@pytest.mark.long
def test_a_nightly_accepts_a_failure_of_a_slice(cli):
    Path("own.py").write_text(OWN)
    params = 'params = { variation = ["plain", "transposed", "empty"], stretch = 0, axis = 0 }'
    Path("compilecheck.toml").write_text(f'[[targets]]\ntarget = "own.py"\n{params}')
    assert cli("nightly", "--update-baseline", "--jobs", 1).code == 0
    Path("compilecheck.toml").write_text(Path("compilecheck.toml").read_text().replace('"transposed", ', ""))
    report = cli("nightly", "--jobs", 1, "--json", "-").report
    assert (report["exit_code"], report["changes"]) == (0, [])
    assert any("variation=transposed" in subject for subject in report["baseline"]["results"])


def test_a_budget_is_the_plan_and_random_operators_are_compiled_too(cli):
    words = ["-p", "op=neg,dropout", "-p", "variation=plain", "--backend", "eager", "--max-trials", 4, "--jobs", 1]
    report = cli("sweep", "ops", *words, "--json", "-").report
    assert (report["exit_code"], report["complete"], len(report["trials"])) == (0, True, 4)
    assert {trial["status"] for trial in report["trials"]} == {"pass"}


def test_two_operators_never_share_the_signature_of_a_wrong_value(request_for):
    place = request_for("").place
    signers = [Request(reading.read("ops"), place, {"op": op}).job().function for op in ("exp", "tanh")]
    assert signers == ["exp", "tanh"]


@pytest.mark.long
def test_a_misspelt_operator(cli):
    run = cli("sweep", "ops", "-p", "op=cumprd")
    assert run.code == 2 and "Did you mean 'cumprod'?" in run.err


@pinned
@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "found"),
    [
        (["-p", "op=cumprod", "--gpu-profile", "h100"], "NYI TritonSplitDimKernel"),
        (["-p", "op=avg_pool1d"], "wrong gradient"),
    ],
)
def test_it_finds_real_bugs_unaided(cli, words, found):
    run = cli("sweep", "ops", *words, "--max-trials", 14)
    assert run.code == 1 and found in run.text
