"""A program runs on the interpreter, and with the values, that the user asked for, however it is started."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import planted

from compilecheck.worker.attach import triggers


def new_environment(name):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", name], check=True)
    return Path(name).absolute()


def write_notebook(name, *cells):
    cells = [{"cell_type": "code", "source": text, "metadata": {"tags": tags}} for text, *tags in cells]
    Path(name).write_text(json.dumps({"cells": cells}))
    return Path(name)


def test_a_script_that_activates_an_environment_as_conda_does_gets_its_python(cli):
    base, project = new_environment("base"), new_environment("project")
    Path("say.py").write_text("import sys\nprint('ran in', sys.prefix, '_compilecheck_imports' in sys.modules)")
    Path("run.sh").write_text(f'PATH="${{PATH/"{base}/bin"/"{project}/bin"}}"\nPYTHONPATH=. python say.py')
    run = cli("check", "--show-output", "--", "bash", "run.sh", PATH=f"{base}/bin:{os.environ['PATH']}")
    assert f"ran in {project} True" in run.err


def test_a_wrapper_that_looks_for_the_next_python_does_not_loop(cli):
    """As pyenv's does for the system's Python. What that Python starts is still found."""
    wrapper = Path("wrappers/python3").absolute()
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/bash\nPATH="${{PATH/"{wrapper.parent}:"/}}" exec python3 "$@"')
    wrapper.chmod(0o755)
    Path("say.py").write_text("import sys\nprint('attached:', '_compilecheck_imports' in sys.modules)")
    Path("start.py").write_text("import os\nos.system('PYTHONPATH=. python say.py')")
    path = f"{wrapper.parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    run = cli("check", "--show-output", "--timeout", "60", "--", "sh", "-c", "python3 start.py", PATH=path)
    assert "attached: True" in run.err


def test_a_notebook_ignores_the_activated_environment(cli):
    active = new_environment("active")
    (next(active.glob("lib/*/site-packages")) / "only_there.py").touch()
    look = "import importlib.util, torch\nassert not importlib.util.find_spec('only_there')"
    shell = f"prefix = !python -c 'import sys; print(sys.prefix)'\nassert prefix == [{sys.prefix!r}]"
    write_notebook("nb.IPYNB", [look], [shell], ["torch.compile(torch.sin, backend='eager')(torch.ones(1))"])
    variables = {"VIRTUAL_ENV": str(active), "PATH": f"{active}/bin:{os.environ['PATH']}"}
    run = cli("check", "--python", sys.executable, "--", "nb.IPYNB", **variables)
    assert run.code == 0, run.out


def test_a_notebooks_tags_are_obeyed(verdict):
    cells = [["import torch\n1 / 0", "raises-exception"], ["raise SystemExit(1)", "skip-execution"], [planted(True)]]
    failure = verdict(write_notebook("nb.ipynb", *cells)).failure
    assert (failure.exception, failure.user_line.file) == ("wrong output", "<cell 3 of nb.ipynb>")


RELAUNCHES = """
import os, subprocess, sys
n = 20
if "LOCAL_RANK" not in os.environ:
    second = [sys.executable, os.path.abspath(sys.argv[0])]
    said = subprocess.check_output(second, env=os.environ | {"LOCAL_RANK": "1"}, text=True)
    assert said.split()[:3] == ["40", __file__, "None"], said
    assert float(said.split()[3]) != torch.rand(1).item()
    torch.compile(torch.sin, backend="eager")(torch.ones(n))
else:
    print(n, __file__, __spec__, torch.rand(1).item())
"""


def test_a_script_that_starts_itself_again_keeps_its_parameters_and_gets_another_seed(verdict):
    trial = verdict(RELAUNCHES, params={"n": 40}).trial
    assert trial.status == "pass", trial.reason


def test_every_launchers_ranks_get_seeds_of_their_own():
    ranks = [
        {"LOCAL_RANK": str(local), "NODE_RANK": str(node), "SLURM_PROCID": "0"} for local in (0, 1) for node in (0, 1)
    ]
    ranks += [{name: "1"} for name in ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")]
    offsets = [triggers.seed_offset(variables, "MainProcess") for variables in ranks]
    assert offsets[0] == 0 and len(set(offsets)) == len(ranks)


LIGHTNING = """
import lightning, torch
width = 3

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(width, 1)
        self.act = torch.compile(lambda x: x.sin(), backend="eager")

    def training_step(self, batch):
        print(f"rank {self.global_rank} has width {width} and drew {drawn}")
        return self.act(self.layer(batch)).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

drawn = torch.rand(1).item()
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_steps=1, barebones=True)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, width), 2))
"""


@pytest.mark.long
def test_lightnings_ddp(cli):
    pytest.importorskip("lightning")
    Path("train.py").write_text(LIGHTNING)
    run = cli("check", "train.py", "-p", "width=5", "--show-output", GLOO_SOCKET_IFNAME="lo")
    draws = {run.err.partition(f"rank {rank} has width 5 and drew ")[2][:8] for rank in (0, 1)}
    assert run.code == 0 and len(draws - {""}) == 2, run.out + run.err
