"""The trials of a run share a kernel only if its source and its command are the same."""

import sys
import threading
import types
from pathlib import Path

import pytest

from compilecheck.worker.hooks import built_kernels
from compilecheck.worker.patches import Patches


def test_a_kernel_is_built_again_if_its_source_or_its_flags_differ(monkeypatch):
    builds = []

    def run_compile_cmd(cmd_line, cwd):
        _, source, flag, _, library = cmd_line.split()
        builds.append(Path(library).write_text(f"{Path(source).read_text()} {flag}"))

    cpp_builder = types.SimpleNamespace(_run_compile_cmd=run_compile_cmd)
    monkeypatch.setitem(sys.modules, "torch._inductor", types.SimpleNamespace(cpp_builder=cpp_builder))
    Path("shared").mkdir()
    built_kernels.install(Patches(), Path("shared"), builders=0)

    def built(trial, source, flag):
        Path(f"{trial}.main.cpp").write_text(source)
        cpp_builder._run_compile_cmd(f"g++ {trial}.main.cpp {flag} -o {trial}.main.so", ".")
        return Path(f"{trial}.main.so").read_text(), len(builds)

    assert built("a", "sin", "-O3") == built("b", "sin", "-O3") == ("sin -O3", 1)
    assert built("c", "cos", "-O3") == ("cos -O3", 2)
    assert built("d", "sin", "-O0") == ("sin -O0", 3)


def test_kernels_are_built_side_by_side_and_an_error_is_left_for_inductor_to_meet():
    together, builds = threading.Barrier(2), []

    def build(cmd_line, cwd):
        _, source, _, library = cmd_line.split()
        builds.append(source)
        if len(builds) <= 2:
            together.wait(60)
        if "bad" in source:
            raise RuntimeError(library)
        Path(library).write_text(source)

    Path("shared").mkdir()
    kernels = built_kernels.Kernels(Path("shared"), build, builders=2)
    for name in ("good", "bad", "good"):
        Path(f"{name}.main.cpp").write_text(name)
        kernels.start(f"g++ {name}.main.cpp -o {name}.main.so")
    kernels.build("g++ good.main.cpp -o good.main.so", ".")
    with pytest.raises(RuntimeError, match=r"^bad\.main\.so"):
        kernels.build("g++ bad.main.cpp -o bad.main.so", ".")
    assert Path("good.main.so").read_text() == "good.main.cpp"
    assert sorted(builds) == ["bad.main.cpp", "bad.main.cpp", "good.main.cpp"]
