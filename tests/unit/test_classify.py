import gzip
import io
import json
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES

import compilecheck
from compilecheck import reading
from compilecheck.logs import containers, parse
from compilecheck.verdicts import signature

LOGS = sorted((FIXTURES / "logs").glob("*.log"))
BUGS = {path.name.partition(".")[0]: path for path in LOGS}


def classify(content, name="pasted.log"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return compilecheck.classify(name).failures


def essentials(failures):
    return [(each.id, each.count, each.stage, each.user_line and each.user_line.line) for each in failures]


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


def frames_of(text):
    error = parse.errors_in(text)[-1]
    return error.frames, text[text.rindex(f"\n{error.exception}: ") + 1 :]


def as_pytest_short(text):
    frames, message = frames_of(text)
    return "".join(f"{f.path}:{f.line}: in {f.function}\n    {f.source}\n" for f in frames) + prefixed("E   ")(message)


def as_pytest_long(text):
    (*frames, last), message = frames_of(text)
    head = "".join(f"{f.path}:{f.line}: in {f.function}\n    {f.source}\n" for f in frames)
    body = f"_ _ _ _\n\nself = <Thing>\n\n    def {last.function}(self):\n        x = 1\n>       {last.source}\n"
    return f"{head}{body}{prefixed('E       ')(message)}\n\n{last.path}:{last.line}: InductorError\n"


def as_notebook(text):
    frames, message = frames_of(text)
    name = message.partition(":")[0].rpartition(".")[2]
    body = "".join(
        f"File {f.path}:{f.line}, in Owner.{f.function}(x)\n    {f.line - 1} before()\n--> {f.line} {f.source}\n\n"
        for f in frames
    )
    return f"{'-' * 75}\n{name}{' ' * 20}Traceback (most recent call last)\n{body}{name}:{message.partition(':')[2]}"


FORMS = {
    "colour": lambda text: re.sub(r"(File|Error|line \d+)", "\x1b[1;35m\\1\x1b[0m", text),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "cp1252": lambda text: text.encode("cp1252", errors="replace"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "github": prefixed("2026-05-01T03:04:05.1234567Z "),
    "gh run view": prefixed("test (3.11)\tRun tests\t2026-05-01T03:04:05.1234567Z "),
    "jenkins": prefixed("[2026-05-01T03:04:05.123Z] "),
    "rank": prefixed("[rank3]: "),
    "vllm": prefixed("(EngineCore_DP0 pid=812) ERROR 05-01 03:04:05 [core.py:718] "),
    "quote": prefixed("> "),
    "indented": prefixed("    "),
    "fence": lambda text: f"It fails:\n\n```python\n{text}```\nAny ideas?\n",
    "windows": lambda text: re.sub(r'File "(/[^"]*)"', lambda m: 'File "C:' + m[1].replace("/", "\\") + '"', text),
    "other paths and lines": lambda text: re.sub(r'(torch/[^"]*", line )', r"\g<1>1", text).replace(
        "/home/user", "/opt/x"
    ),
    "pytest short": as_pytest_short,
    "pytest long": as_pytest_long,
    "notebook": as_notebook,
}


def test_one_bug_has_one_id_and_two_bugs_have_two():
    ids = {path: [failure.id for failure in compilecheck.classify(path).failures] for path in LOGS}
    assert all(found == ids[BUGS[path.name.partition(".")[0]]] and len(found) == 1 for path, found in ids.items())
    assert len({found[0] for found in ids.values()}) == len(BUGS)


@pytest.mark.parametrize(
    ("bug", "exception", "stage", "direction", "line", "known"),
    [
        ("area_upsample_dynamic_lowering", "TypeError", "inductor_lowering", "forward", 7, True),
        ("backward_mutates_saved_output_partitioner", "AssertionError", "partitioner", "forward", 22, True),
        ("decode_mask_closure_cpp_error", "CppCompileError", "cpp_compile", "forward", 21, True),
        ("index_put_accumulate_scalar_index_assert", "AssertionError", "inductor_codegen", "backward", 11, True),
        ("user_triton_float_arg_fp64_loop", "CompilationError", "triton_compile", "forward", 23, True),
        ("rfftn_backward_stride_assert", "AssertionError", "runtime", "backward", 11, False),
    ],
)
def test_sees_through_wrappers(bug, exception, stage, direction, line, known):
    (found,) = compilecheck.classify(BUGS[bug]).failures
    assert (found.exception, found.stage, found.direction, found.user_line.line) == (exception, stage, direction, line)
    assert found.count == 1 and bool(found.known) == known


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(form):
    for path in BUGS.values():
        text = path.read_text()
        assert essentials(classify(FORMS[form](text))) == essentials(classify(text)), path.name


def test_interleaved_ranks_are_kept_apart():
    texts = [
        BUGS[name].read_text() for name in ("scan_then_argmax", "softmax_indexed_mask_keyerror", "scan_then_argmax")
    ]
    ranks = [prefixed(f"[rank{n}]: ")(text).splitlines(keepends=True) for n, text in enumerate(texts)]
    mixed = "".join(line for row in range(200) for rank in ranks for line in rank[row : row + 1])
    assert essentials(classify(mixed)) == essentials(classify("".join(texts)))
    assert [each.count for each in classify(mixed)] == [2, 1]


def test_a_traceback_cut_short_keeps_its_id_and_entry():
    whole = BUGS["scan_then_argmax"].read_text()
    (short,) = classify(
        whole[whole.rindex('  File "') :].replace("/home/user/venv/lib/python3.12/site-packages", "...")
    )
    assert (short.id, short.known.name) == (classify(whole)[0].id, "split-scan-reduction")


def test_an_error_from_a_compile_worker_is_the_same_error():
    direct = BUGS["softmax_indexed_mask_keyerror"].read_text()
    inner = direct[direct.index("Traceback") :].replace("torch._inductor.exc.InductorError: ", "")
    wrapped = (
        'Traceback (most recent call last):\n  File "torch/_inductor/async_compile.py", line 5, in wait\n'
        "    kernel = result.result()\n"
        f"torch._inductor.exc.InductorError: SubprocException: An exception occurred in a subprocess:\n\n{inner}"
    )
    assert [each.id for each in classify(wrapped)] == [classify(direct)[0].id]


def test_a_chain_is_named_after_the_compilers_error():
    text = BUGS["scan_then_argmax"].read_text()
    chained = (
        f"{text}\nThe above exception was the direct cause of the following exception:\n\n"
        'Traceback (most recent call last):\n  File "train.py", line 9, in main\n    stop()\nRuntimeError: no\n'
    )
    assert [each.id for each in classify(chained)] == [classify(text)[0].id]


def test_fatal_signals():
    dump = (
        "Fatal Python error: {}\n\nThread 0x01 (most recent call first):\n"
        '  File "/usr/lib/python3.11/threading.py", line 3 in wait\n\nCurrent thread 0x02 (most recent call first):\n'
        '  File "torch/_inductor/output_code.py", line 6 in __call__\n  File "run.py", line 14 in <module>\n'
    )
    (crash,) = classify(dump.format("Segmentation fault") + "Segmentation fault (core dumped)\n")
    assert (crash.kind, crash.exception, crash.count, crash.user_line.line) == ("signal", "SIGSEGV", 1, 14)
    (heap,) = classify(
        "".join(
            f"{words}\n{dump.format('Aborted')}" for words in ("corrupted size vs. prev_size", "free(): invalid size")
        )
    )
    assert (heap.id, heap.count) == (signature.CORRUPTION, 2)


def test_a_saved_notebook():
    text = BUGS["scan_then_argmax"].read_text()
    notebook = {"cells": [{"outputs": [{"traceback": as_notebook(text).split("\n\n")}]}]}
    assert classify(json.dumps(notebook), "run.ipynb")[0].id == classify(text)[0].id


def test_an_ordinary_error_is_not_the_compilers(cli):
    run = cli(
        "classify",
        "-",
        stdin='Traceback (most recent call last):\n  File "a.py", line 1, in f\n    1 / 0\nZeroDivisionError: no\n',
    )
    assert run.code == 1 and "not the compiler" in run.text


def test_an_error_that_torch_logs_and_then_wraps_counts_once():
    logged = [
        "failed while attempting to run meta for aten.mm.default",
        "Traceback (most recent call last):",
        '  File "/env/site-packages/torch/_subclasses/fake_tensor.py", line 1, in _dispatch_impl',
        "RuntimeError: a and b must have same reduction dim",
    ]
    text = "".join(f"E1225 14:35:25.771000 13 torch/_subclasses/fake_tensor.py:2] [0/0] {line}\n" for line in logged)
    text += 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    a @ b\n'
    text += "torch._dynamo.exc.TorchRuntimeError: Dynamo failed to run FX node with fake tensors: call_function "
    text += "mm(*(a, b), **{}): got RuntimeError('a and b must have same reduction dim')\n"
    Path("twice.log").write_text(text * 2)
    (found,) = compilecheck.classify("twice.log").failures
    assert (found.stage, found.count, found.message) == ("dynamo", 2, "a and b must have same reduction dim")
    Path("cpp.log").write_text(text.replace("dim')", r"dim\nException raised from mm at a.cpp:4:\nframe #0: f')"))
    assert compilecheck.classify("cpp.log").failures[0].message == found.message


def test_an_ascii_locale_prints_any_text(cli):
    text = BUGS["scan_then_argmax"].read_text().replace("NYI", "größte")
    assert "größte" in cli("classify", "-", stdin=text, PYTHONIOENCODING="ascii").out


def test_a_project_adds_its_own_entries():
    Path("compilecheck-known.toml").write_text('[[issue]]\nname = "ours"\ntitle = "Ours"\noperator = "aten.mul"\n')
    assert compilecheck.classify(BUGS["rfftn_backward_stride_assert"]).failures[0].known.name == "ours"
    Path("compilecheck-known.toml").write_text('[[issue]]\nname = "ours"\ntitle = "Ours"\nmessage = "("\n')
    with pytest.raises(compilecheck.UsageError, match="issue 1, key 'message'"):
        compilecheck.classify(BUGS["rfftn_backward_stride_assert"])


def errors_of(data):
    ((_, text),) = reading.InputFile("log").texts(io.BytesIO(data))
    return [error for _, error in parse.Parser().errors(containers.passages(text))]


def test_memory_stays_flat_through_a_huge_line():
    data = b"step 1 Error rate 0.1\n" * 2_000 + b'File "x' * 6_000_000 + b"\n" + BUGS["scan_then_argmax"].read_bytes()
    tracemalloc.start()
    errors = errors_of(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(errors) == 1 and peak < 16 << 20


def test_classify_never_imports_torch():
    code = f"import sys, compilecheck; compilecheck.classify({str(LOGS[0])!r}); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


REAL_LINES = sorted(
    {
        line[:300]
        for path in LOGS
        for form in (str, as_pytest_long, as_notebook)
        for line in form(path.read_text()).splitlines()[:90]
    }
)
ODD_LINES = [
    "Fatal Python error: Aborted",
    "free(): invalid pointer",
    "E   KeyError: 1",
    "a.py:3: KeyError",
    "Thread 0x1",
    "During handling of the above exception",
]


@given(
    st.lists(st.one_of(st.sampled_from(REAL_LINES), st.sampled_from(ODD_LINES), st.text()), max_size=40),
    st.binary(max_size=20),
)
def test_any_text_is_read_without_a_crash(rows, noise):
    data = "\n".join(rows).encode(errors="replace") + noise
    for error in errors_of(b" " + data):
        assert re.fullmatch("[0-9a-f]{8}", signature.of_error(error).id)
