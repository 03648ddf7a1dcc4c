"""Programs and test suites that were written for a real card run unchanged on the simulated one."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import CASES, editing_kernels, pinned

from compilecheck import Report

SIMULATED = CASES / "simulated"
CHECK = "check", "--gpu-profile", "h100", "--json", "r.json"
long = pytest.mark.long


@long
@pytest.mark.parametrize("is_wrong", [False, True], ids=["healthy", "wrong kernel"])
@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("simulated/grad_scaler", "torchvision"),
        ("stacks/trainer_bf16", "transformers"),
        ("simulated/generates_text", "transformers"),
        ("simulated/lightning_on_gpu", "lightning"),
        ("simulated/diffusers_pipeline", "diffusers"),
    ],
)
def test_a_stack(cli, name, package, is_wrong):
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    planted = editing_kernels("libdevice.rsqrt", "libdevice.sqrt") if is_wrong else ""
    Path("program.py").write_text(planted + (CASES / f"{name}.py").read_text())
    run = cli(*CHECK, "program.py")
    (trial,) = Report.load("r.json").trials
    assert (run.code, trial.kind) == ((1, "mismatch") if is_wrong else (0, None)), run.out
    assert trial.simulated and "simulated h100" in run.text


@long
@pinned  # torch 2.16 makes them fit, by compiling again without pipelining
def test_blocks_that_need_more_shared_memory_than_the_card_has(cli):
    run = cli("check", "--gpu-profile", "a100", SIMULATED / "flex_blocks_too_large.py")
    assert run.code == 1 and "out of resource" in run.text and "166912" in run.text, run.out
    assert "a bug in torch" not in run.text and "kernel_options" in run.text  # the program chose these blocks


def check_own_test(cli, old="", new=""):
    Path("test_kernel.py").write_text((SIMULATED / "test_own_kernel.py").read_text().replace(old, new, 1))
    return cli(*CHECK, "--", sys.executable, "-m", "pytest", "test_kernel.py")


def test_a_kernel_librarys_tests_pass_with_their_kernels_counted(cli):
    run = check_own_test(cli)
    assert run.code == 0 and "Built 1 kernel of the program's own for the card, and checked 16 accesses." in run.text


@long
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("N=8", "N=16", "out-of-bounds load of element 8 out of 8"),
        ("2 * tl.load", "3 * tl.load", "the test's own comparison fails"),
        ("N=8", "N=8, num_warps=64", "out of resource: threads"),
        ("N=8", "N=7", "power of 2"),
    ],
)
def test_a_kernels_failure_names_its_test(cli, old, new, said):
    run = check_own_test(cli, old, new)
    assert run.code == 1 and said in run.text and "test test_kernel.py::test_double" in run.text, run.out
