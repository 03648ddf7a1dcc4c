"""The trials of a run share a kernel only if its source and its command are the same."""

import sys
import types
from pathlib import Path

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
    built_kernels.install(Patches(), Path("shared"))

    def built(trial, source, flag):
        Path(f"{trial}.main.cpp").write_text(source)
        cpp_builder._run_compile_cmd(f"g++ {trial}.main.cpp {flag} -o {trial}.main.so", ".")
        return Path(f"{trial}.main.so").read_text(), len(builds)

    assert built("a", "sin", "-O3") == built("b", "sin", "-O3") == ("sin -O3", 1)
    assert built("c", "cos", "-O3") == ("cos -O3", 2)
    assert built("d", "sin", "-O0") == ("sin -O0", 3)
