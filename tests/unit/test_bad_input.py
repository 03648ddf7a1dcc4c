"""A mistake on the command line gets a message that names it."""

from pathlib import Path

import pytest
from made_up import PASSES


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("check cumprd", "Did you mean 'cumprod'?"),
        ("check missing.py", "No such file"),
        ("check plain.py -p m=1", "no parameter 'm'"),
        ("check plain.py -p n=1,2", "use sweep"),
        ("check plain.py -p n", "Write -p NAME=VALUE"),
        ("bisect plain.py --dim 9:1", "Did you mean 1:9?"),
        ("check syntax.py", "not valid Python"),
        ("check plain.py --json plain.py/report.json", "Cannot write"),
        ("check plain.py --torch 2.77.0", "no torch 2.77.0"),
        ("check plain.py --torch 1.13", "too old"),
        ("check plain.py --python /no/python", "is no program"),
        ("check plain.py --gpu-profile h10", "Did you mean 'h100'?"),
        ("check plain.py --device cuda:99", "There is no cuda:99"),
        ("check plain.py --timeout 0", "above zero"),
        ("sweep plain.py --shard 3/2", "I from 1 to N"),
        ("reduce plain.py -o plain.py", "never changed"),
        ("classify nowhere.log", "No such file"),
        ("report plain.py", "not valid JSON"),
        ("nightly", "No suite here"),
    ],
)
def test_bad_input(cli, index, workers, words, message):
    workers(lambda job: PASSES)
    Path("plain.py").write_text("n = 1")
    Path("syntax.py").write_text("n = (")
    run = cli(*words.split())
    assert run.code == 2 and message in run.err and "Traceback" not in run.err + run.out
