"""The second route to the compiler: torch.export and AOTInductor."""

import pytest
from support import CASES, planted

MODEL = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        return {body}

net, x = Net(), torch.randn(3, 4)
path = torch._inductor.aoti_compile_and_package(torch.export.export(net, (x,)), package_path="net.pt2")
"""
HEALTHY = MODEL.format(body="self.layer(x).relu()")
MOVED_AND_RETRAINED = """
import shutil
net.layer.weight.data.zero_()
torch._inductor.aoti_load_package(shutil.copy(path, "copy.pt2"))(x)
"""


def test_an_export_that_fails_is_the_compilers_only_if_the_module_runs(verdict):
    found = verdict(MODEL.format(body="x + 1 if x.sum() > 0 else x"))
    assert (found.trial.status, found.failure.stage) == (
        "fail",
        "export",
    ) and "x.sum()" in found.failure.user_line.source
    assert verdict(MODEL.format(body="self.layer(x.t())")).trial.status == "invalid"


def test_another_backend_runs_the_exported_graph_in_the_packages_place(verdict):
    trial = verdict(HEALTHY + MOVED_AND_RETRAINED, backend="aot_eager").trial
    assert (trial.status, trial.coverage.compared) == ("pass", 1), trial


@pytest.mark.long
def test_a_package_is_compared_with_its_module_as_it_was_and_one_from_disk_is_listed(verdict):
    trial = verdict(HEALTHY + MOVED_AND_RETRAINED, in_place=True).trial
    assert (trial.status, trial.coverage.compared) == ("pass", 1), trial
    later = verdict(planted(False) + "torch._inductor.aoti_load_package('net.pt2')(torch.ones(3, 4))").trial
    assert later.status == "inconclusive" and "not exported and packaged" in later.reason, later


@pytest.mark.long
def test_a_real_wrong_value_in_a_package(verdict):
    found = verdict(CASES / "programs" / "aoti_package.py")
    # The wrong value is 0 on some processors and 1 on others.
    assert found.trial.status == "fail" and found.failure.message.endswith(", eager 11")
    assert found.failure.explanation.text.endswith("It ran an AOTInductor package.")
    assert (found.failure.location.operator, found.failure.location.source) == ("aten.amin.default", "return p.amin()")


@pytest.mark.long
def test_a_wrong_value_in_a_package_is_located_in_its_layer(verdict):
    script = """
        class Angle(torch.nn.Module):
            def forward(self, x):
                return x.acosh()
        net = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Sequential(Angle())).double()
        net[0].weight.data.abs_()
        x = torch.full((2, 4), 1e200, dtype=torch.float64)
        path = torch._inductor.aoti_compile_and_package(torch.export.export(net, (x,)), package_path="net.pt2")
        torch._inductor.aoti_load_package(path)(x)
    """
    found = verdict(script).failure.location
    assert (found.operator, found.module, found.source) == ("aten.acosh.default", "2.0", "return x.acosh()"), found
