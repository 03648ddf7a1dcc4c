"""What is found in a bug report. All these reports are made up."""

import ast
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilecheck.errors import UsageError
from compilecheck.targets import reading
from compilecheck.targets.posted import blocks, programs, reporter, thread

PROGRAM = '''\
import torch

@torch.compile(
    fullgraph=True,
)
def f(
    x,
):
    """Doubles.

Not indented.
    """
# a comment at the margin
    return x * 2

sizes = [
3,
]
try:
    y = f(torch.ones(sizes))
except KeyError:
    raise
else:
    print(y)
if y.sum() > 1 :  # a remark
    print("large")
else :
    print("small")
if (sizes and
        y.any()):
    print("some")
elif sizes: print("none")
'''
TRACEBACK = """\
Traceback (most recent call last):
  File "/home/a/t.py", line 9, in <module>
    z = torch.compile(g)(x)
torch._dynamo.exc.Unsupported: no luck

You can suppress this exception and fall back to eager by setting:
    import torch._dynamo
    torch._dynamo.config.suppress_errors = True
"""
DEFINES = "import torch\ndef f(x):\n    return x + 1\nx = torch.ones(3)\n"
CALLS = "torch.compile(f)(x)\n"


def fenced(code, label="python"):
    return f"```{label}\n{code}```\n"


def prefixed(text, prefix):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def read(text, name="issue.md"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return reading.read(name).posting


def found(text, **options):
    return [ast.unparse(ast.parse(each.text)) for each in read(text, **options).programs]


def same(*sources):
    return [ast.unparse(ast.parse(each)) for each in sources]


REPORT = f"### Describe the bug\n\nIt breaks (badly).\n\n{fenced(PROGRAM)}\n{fenced(TRACEBACK, '')}"
PLAIN = f"Title\n\n[somebody]\n\nExample (minimal)\n\n{PROGRAM}\nerror:\n\n{TRACEBACK}\nOS: Linux\ntorch==2.1\n"
FORMS = {
    "fenced": REPORT,
    "plain": PLAIN,
    "windows": REPORT.replace("\n", "\r\n"),
    "plain windows": PLAIN.replace("\n", "\r\n"),
    "utf-16": REPORT.encode("utf-16"),
    "hard spaces": PLAIN.replace("    ", "\xa0 \xa0 "),
    "details": f"<details><summary>Code</summary>{fenced(PROGRAM)}</details>",
    "pre": f"<details>\n<pre><code>{PROGRAM}</code></pre>\n</details>",
    "quoted": prefixed(REPORT, "> "),
    "quoted twice": prefixed(PLAIN, "> > "),
    "quoted in a reply": f"{REPORT}\n{prefixed(REPORT, '> ')}\nSame here.\n",
    "in a list": f"1. Run this:\n\n{prefixed(fenced(PROGRAM), '   ')}",
    "indented": f"Run this:\n\n{prefixed(PROGRAM, '    ')}\nIt fails.",
    "never closed": f"```py\n{PROGRAM}",
    "code on the fence's line": f"```{PROGRAM}```",
    "with its output": fenced(f"$ cat t.py\n{PROGRAM}$ python t.py\ntensor([2., 2., 2.])\n{TRACEBACK}", ""),
    "with magics": fenced(f"!pip install evil\n%env A=1\n{PROGRAM}"),
    "gh": f"title:\tIt breaks\nstate:\tOPEN\nlabels:\tbug\nnumber:\t7\n--\n{REPORT}",
    "gh json": json.dumps({"title": "It breaks", "body": "See below.", "comments": [{"body": REPORT}]}),
    "api json": json.dumps({"title": "It breaks", "body": REPORT.replace("\n", "\r\n"), "comments": 3}),
    "api comments": json.dumps([{"body": None}, {"body": REPORT}]),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_the_program_is_the_same_in_every_form(text):
    assert found(text) == same(PROGRAM)


@pytest.mark.parametrize("wrap", [fenced, str])
@pytest.mark.parametrize(("first", "next_line"), [(">>> ", "... "), ("In [4]: ", "   ...: ")])
def test_prompts_and_output_are_dropped(wrap, first, next_line):
    lines = ["import torch", "def f(x):", "    return x + 1", "x = torch.ones(3)", "torch.compile(f)(x)"]
    session = "".join((next_line if line[0] == " " else first) + line + "\n" for line in lines)
    assert found(wrap(f"{session}tensor([2., 2., 2.])\nloss = 3\n")) == same(DEFINES + CALLS)


@pytest.mark.parametrize(
    "other",
    [
        fenced("x=1\ntorch.compile(f)(x)\n", "bash"),
        fenced("+torch.compile(f)(x)\n", "diff"),
        "@@ -1,2 +1,2 @@\n x = 5\n-torch.compile(f)(1)\n+torch.compile(f)(2)\n",
        "python - <<EOF\nimport torch\ntorch.compile(abs)(1)\nEOF\n",
        fenced("async_compile = AsyncCompile()\nk = torch.compile(call)()\n"),
        fenced("print(undefined.grad, x)\n"),
        fenced("def f(x):\n    return x + 2\n"),
        TRACEBACK,
    ],
)
def test_what_is_no_program_stays_out(other):
    assert found(f"{fenced(DEFINES + CALLS)}\nAlso:\n\n{other}") == same(DEFINES + CALLS)


def test_blocks_that_continue_each_other_are_joined():
    setting, parts = "import torch\ntorch._dynamo.config.verbose = True\n", [DEFINES[13:], f"y = {CALLS}", "y.sum()\n"]
    assert found("\nThen:\n\n".join(map(fenced, [setting, *parts]))) == same(setting + "".join(parts))


def test_alternatives_share_only_their_definitions():
    other = "torch.compile(f, dynamic=True)(x)\n"
    assert found("\nOr:\n\n".join(map(fenced, [DEFINES, CALLS, other]))) == same(DEFINES + CALLS, DEFINES + other)
    assert found("\nOr:\n\n".join([DEFINES + CALLS, other])) == same(DEFINES + CALLS, DEFINES + other)
    assert reading.read("issue.md:2").text.endswith(other)
    with pytest.raises(UsageError, match="no program 3: it has 2"):
        reading.read("issue.md:3")


def test_a_definition_may_come_after_its_use():
    use, model = "torch.compile(f)(torch.ones(1))\n", "def f(x):\n    return x\n"
    assert found(f"{fenced(use)}with\n{fenced(model)}") == same(f"import torch\n{model}{use}")


def test_what_is_added_is_named():
    code = "from __future__ import annotations\ndef test_it():\n    torch.compile(nn.ReLU())(F.relu(math.pi))\n"
    (program,) = read(fenced(code)).programs
    imports = ["import torch", "import torch.nn.functional as F", "import math", "import torch.nn as nn"]
    assert program.added == [*imports, "test_it()"]
    compile(program.text, "program", "exec")


@pytest.mark.parametrize(
    ("code", "added"),
    [
        ("def test_it(self):\n    torch.compile(abs)(1)\n", ["import unittest", "test_it(unittest.TestCase())"]),
        ("@torch.compile\ndef f(n=2):\n    return torch.ones(n)\n", ["f()"]),
        (f"{DEFINES}{CALLS}def unused():\n    torch.compile(abs)(1)\n", []),
    ],
)
def test_a_function_that_is_the_whole_program_gets_a_call(code, added):
    (program,) = read(fenced(f"import torch\n{code}")).programs
    assert program.added == added


def test_list_shows_every_program(cli):
    read(fenced(DEFINES + CALLS) + fenced(f"width = 7\n{PROGRAM}"))
    out = cli("list", "issue.md").out
    assert "issue.md:1" in out and "width" in out.partition("issue.md:2")[2]


def test_a_line_that_is_not_python_is_named():
    (program,) = read(fenced(f"{DEFINES}x = <your tensor>\n{CALLS}")).programs
    assert program.left_out == ["x = <your tensor>"]


def test_a_text_without_a_program_has_none():
    assert found(f"My model is private.\n\n{TRACEBACK}\n{fenced('pip install torch', '')}") == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (" \n", "is empty"),
        ('// saved\n{"body": "x"}', "not valid JSON"),
        ('{"body": "x"', "not valid JSON"),
        ('{"url": "x"}', "no body"),
        ('[{"title": 1}, {"title": 2}]', "several"),
    ],
)
def test_json_that_is_no_issue_is_refused(text, problem):
    with pytest.raises(UsageError, match=problem):
        read(text, "issue.json")


@given(st.lists(st.sampled_from([*(PLAIN + REPORT + DEFINES + CALLS).split("\n"), ">>> (", "> ", "\0"]), max_size=60))
def test_any_text_gives_only_valid_programs(lines):
    (post,) = thread.posts("\n".join(["Title", *lines]), "issue.md")
    for program in programs.programs(blocks.blocks(post)):
        ast.parse(program.text)


@pytest.mark.parametrize(
    ("text", "version", "profile"),
    [
        ("On torch 2.3.\nPyTorch version: 2.10.0+cu128\nGPU 0: NVIDIA H200\nGPU 1: Tesla T4", "2.10.0+cu128", "h100"),
        ("- **PyTorch**: 2.13.0.dev20260501+cu126\n- GPU: Tesla T4", "2.13.0.dev20260501+cu126", "t4"),
        ("torch==2.9.1, torchvision 0.24\nGPU 0: NVIDIA GeForce RTX 4090", "2.9.1", "a100"),
        ("PyTorch version: 2.11.0a0+git1234abc\nGPU 0: NVIDIA RTX PRO 6000 Blackwell", "2.11.0a0+git1234abc", "b200"),
        ("GPU models and configuration: No CUDA\nPython version: 3.12.1", None, None),
    ],
)
def test_the_reporters_machine(text, version, profile):
    assert reporter.torch_version(text) == version
    assert reporter.nearest_profile(reporter.card(text)) == profile
