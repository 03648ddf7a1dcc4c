"""A script too large to be parsed cheaply is refused before it is parsed."""

import json
from pathlib import Path

import pytest

from compilecheck import UsageError
from compilecheck.targets import reading


@pytest.mark.parametrize("name", ["big.py", "big.ipynb"])
def test_too_much_code_is_refused_unparsed(monkeypatch, name):
    text = "x = [" + "1, " * 200_000 + "]"
    Path(name).write_text(text if name == "big.py" else json.dumps({"cells": [{"cell_type": "code", "source": text}]}))
    with pytest.raises(UsageError, match="too much code"), monkeypatch.context() as patch:
        patch.setattr("ast.parse", None)
        reading.read(name)


def test_data_in_a_long_text_is_no_obstacle():
    Path("big.py").write_text(f"n = 4\nweights = bytes.fromhex('{'ab' * 2_000_000}')")
    assert list(reading.read("big.py").params) == ["n"]


def test_list_shows_only_the_first_of_very_many_parameters(cli):
    Path("big.py").write_text("".join(f"size{n} = {n}\n" for n in range(2000)))
    assert cli("list", "big.py").text.endswith("size499 499; range 1:998 and 1,500 more")
