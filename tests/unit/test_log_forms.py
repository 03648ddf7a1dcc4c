"""Logs as clusters, CI systems and libraries write them."""

import bz2
import gzip
import io
import json
import lzma
import random
import re
import tarfile
import textwrap
import traceback
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console
from rich.traceback import Traceback
from support import FIXTURES
from test_classify import BUGS, as_notebook, as_pytest_long, as_pytest_short, classify, essentials

import compilecheck
from compilecheck import reading
from compilecheck.logs import parse
from compilecheck.verdicts import signature

SAMPLES = FIXTURES / "logs" / "forms"
CUMMIN = BUGS["cummin_empty_lowering_assert"].read_text()
TEXTS = [path.read_text() for path in BUGS.values() if path.stat().st_size < 10_000]


def clock(n):
    return f"12:{n // 600 % 60:02}:{n // 10 % 60:02}"


# Each gives the prefix of line n of a rank.
PREFIXES = {
    "slurm": lambda rank, n: f"{rank * 5:2}: ",
    "deepspeed": lambda rank, n: f"{['alder', 'birch', 'cedar'][rank]}: ",
    "deepspeed and torch": lambda rank, n: f"node-a: [rank{rank}]: ",
    "mpirun": lambda rank, n: f"[1,{rank}]<stderr>:",
    "gitlab": lambda rank, n: f"2026-03-01T{clock(n)}.{n:06}Z 0{rank}E ",
    "jenkins": lambda rank, n: f"{clock(n)}  [shard {rank}] ",
    "kubectl": lambda rank, n: f"[pod/train-{['x7k2p', 'bcdfg', '9qq4z'][rank]}/main] 2026-03-01T{clock(n)}.{n}Z ",
    "containerd": lambda rank, n: f"2026-03-01T{clock(n)}.{n}+01:00 std{rank} F ",
    "docker build": lambda rank, n: f"#{rank + 9} {n * 0.37:.3f} ",
    "docker compose": lambda rank, n: f"{['web', 'trainer', 'eval'][rank]:<8}| ",
    "journald": lambda rank, n: f"Mar 01 {clock(n)} gpu7 python[{4410 + rank}]: ",
    "dmesg": lambda rank, n: f"[{n * 0.7:10.6f}] run[{rank}]: ",
    "logger": lambda rank, n: f"2026-03-01 {clock(n)},{n * 37 % 1000:03} - train.r{rank} - ERROR - ",
    "line numbers": lambda rank, n: f"{n + 90:6}\t{rank}\t",
    "unheard of": lambda rank, n: f"«λ{rank}» ~{n // 7}~ {hash((n, rank)) & 0xFFFFFF:06x} ⇒ ",
}


def interleaved(texts, prefix, order=None):
    """Line by line in turn, or as the random source `order` has it."""
    waiting = {rank: text.splitlines()[::-1] for rank, text in enumerate(texts)}
    lines = []
    while waiting:
        for rank in [order.choice(list(waiting))] if order else list(waiting):
            lines.append(prefix(rank, len(lines)) + waiting[rank].pop() + "\n")
            if not waiting[rank]:
                del waiting[rank]
    return "".join(lines)


def report_of(content, name="pasted.log"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return compilecheck.classify(name)


def found_in(content):
    report = report_of(content)
    assert (report.exit_code, report.notes) == (0, [])
    return sorted(essentials(report.failures))


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_every_sample_gives_its_signature(path):
    assert [each[:3] for each in found_in(path.read_bytes())] == [("5b96f436", 1, "inductor_lowering")]


@pytest.mark.parametrize("name", PREFIXES)
def test_ranks_are_kept_apart_under_any_prefix(name):
    for texts in (TEXTS[:1], TEXTS[1:4], [TEXTS[4], TEXTS[5], TEXTS[5]]):
        assert found_in(interleaved(texts, PREFIXES[name])) == found_in("".join(texts))


@pytest.mark.parametrize("name", ["slurm", "mpirun", "gitlab"])
@pytest.mark.parametrize("sample", ["pytest_color.log", "rich.log", "ipython_plain.log"])
def test_other_tracebacks_under_a_prefix(name, sample):
    text = (SAMPLES / sample).read_text()
    assert found_in(interleaved([text] * 2, PREFIXES[name])) == found_in(text * 2)


@pytest.mark.parametrize(
    "start", ["Fatal Python error: Bus error", "free(): invalid size\nFatal Python error: Aborted"]
)
def test_a_crash_under_a_prefix(start):
    dump = (
        f"{start}\n\nCurrent thread 0x02 (most recent call first):\n"
        '  File "torch/_inductor/output_code.py", line 6 in __call__\n  File "run.py", line 14 in <module>\n'
    )
    assert found_in(interleaved([dump] * 3, PREFIXES["journald"])) == found_in(dump * 3)


def test_pytests_longest_style_under_a_prefix():
    frames = parse.errors_in(CUMMIN)[0].frames[:-1]
    text = "".join(
        f"    def {f.function}(x):\n>       {f.source}\n\n{f.path}:{f.line}: \n_ _ _\n\n" for f in frames[1:]
    )
    text += as_pytest_long(CUMMIN).partition("_ _ _ _\n")[2]
    assert found_in(interleaved([text], PREFIXES["gitlab"])) == found_in(text) and found_in(text)[0][0] == "5b96f436"


FIELDS = {
    "time": lambda rank, n, own, noise: f"{clock(n)}.{noise.randrange(1000):03}",
    "counter": lambda rank, n, own, noise: str(n + 95),
    "padded counter": lambda rank, n, own, noise: f"{n + 95:5}",
    "own counter": lambda rank, n, own, noise: str(own),
    "slow counter": lambda rank, n, own, noise: str(1_770_000_000 + n // 25),
    "own step": lambda rank, n, own, noise: f"step{own // 9 + 100 * rank}",
    "delay": lambda rank, n, own, noise: f"+{noise.randrange(4)}ms",
    "id": lambda rank, n, own, noise: f"{noise.getrandbits(32):08x}",
    "word": lambda rank, n, own, noise: "train",
}
RANKS = ["{}", "r{}", "gpu-{}", "node{}.example", "task {}"]


@settings(max_examples=60)
@given(
    texts=st.lists(st.sampled_from(TEXTS), min_size=1, max_size=4),
    fields=st.lists(st.sampled_from(sorted(FIELDS)), max_size=4),
    rank_as=st.sampled_from(RANKS),
    wrapper=st.sampled_from(["{} ", "[{}]", "({}) ", "{}|", "{}: ", "<{}>", "{}\t", "{} ~ "]),
    seed=st.integers(0, 1000),
    in_turn=st.booleans(),
)
def test_random_prefixes_counters_and_interleaving(texts, fields, rank_as, wrapper, seed, in_turn):
    noise, written = random.Random(seed), [0] * 5
    place = noise.randint(0, len(fields))

    def prefix(rank, n):
        written[rank] += 1
        values = [FIELDS[name](rank, n, written[rank], noise) for name in fields]
        values.insert(place, rank_as.format(rank))
        return "".join(map(wrapper.format, values))

    def ids(text):
        # torch's logger repeats some errors, and it is not the parser that drops those.
        return sorted(signature.of_error(error).id for error in parse.errors_in(text))

    healthy = "step 5 done\nLoss: 0.25\n  target: 0.1\n" * 20
    log = interleaved([*texts, healthy], prefix, None if in_turn else noise)
    assert ids(log) == sorted(each for text in texts for each in ids(text))


def test_many_ranks_in_turn_over_thousands_of_lines():
    log = interleaved([CUMMIN] * 128, lambda rank, n: f"{n} node{rank // 8} gpu{rank % 8}: ")
    assert [each[:2] for each in found_in(log)] == [("5b96f436", 128)]


def test_an_exception_group():
    inner = "".join(
        f"  +---------------- {n} ----------------\n" + textwrap.indent(text, "    | ", bool)
        for n, text in enumerate(TEXTS[:2], 1)
    )
    group = (
        "  + Exception Group Traceback (most recent call last):\n"
        '  |   File "run.py", line 3, in main\n  |     async with TaskGroup():\n'
        f"  | ExceptionGroup: unhandled errors in a TaskGroup (2 sub-exceptions)\n{inner}    +------------------\n"
    )
    assert found_in(group) == found_in(interleaved([group], PREFIXES["slurm"])) == found_in("".join(TEXTS[:2]))


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(text):
    data, member = io.BytesIO(), tarfile.TarInfo("run.log")
    member.size = len(text.encode())
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def junit(text):
    failure = f"<failure message={quoteattr(text[text.rindex('torch._inductor.exc') :])}>{escape(text)}</failure>"
    return f'<?xml version="1.0" encoding="utf-8"?><testsuites><testcase name="a">{failure}</testcase></testsuites>'


HOLDERS = {
    "xz": lambda text: lzma.compress(text.encode()),
    "bz2": lambda text: bz2.compress(text.encode()),
    "tar.gz": tarred,
    "truncated while open": lambda text: bytes(5000) + text.encode(),
    "zip": lambda text: zipped(setup="fine\n", run=text.encode("utf-16")),
    "gzip in a zip in a zip": lambda text: zipped(outer=zipped(inner=gzip.compress(text.encode()))),
    "a record": lambda text: '{"step": 1}\n' + json.dumps({"level": "error", "error": {"stack": text}}) + "\n",
    "a record after a prefix": lambda text: "gpu7 run[12]: " + json.dumps({"exc_info": text}),
    "indented JSON": lambda text: json.dumps([{"event": "failed", "exception": text}], indent=2),
    "a list of lines": lambda text: json.dumps({"lines": text.splitlines(keepends=True)}, indent=2),
    "logfmt": lambda text: f"level=error rank=0 msg={json.dumps(text)}\n",
    "a record for each line": lambda text: "".join(
        json.dumps({"log": f"{line}\n", "stream": "stderr", "time": f"2026-03-01T{clock(n)}Z"}) + "\n"
        for n, line in enumerate(text.splitlines())
    ),
    "junit": junit,
    "junit from pytest": lambda text: junit(as_pytest_long(text)),
    "junit in UTF-16": lambda text: junit(as_pytest_short(text)).encode("utf-16"),
    "junit with CDATA": lambda text: f"<testsuite><system-err><![CDATA[{text}]]></system-err></testsuite>",
    "junit with only a message": lambda text: f"<testsuite><error message={quoteattr(text)}/></testsuite>",
    "a notebook": lambda text: json.dumps({"cells": [{"outputs": [{"traceback": [as_notebook(text)]}]}]}),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_log_inside_something_else(holder):
    for text in (CUMMIN, BUGS["decode_mask_closure_cpp_error"].read_text()):
        assert found_in(HOLDERS[holder](text)) == found_in(text)


def test_utf_16_appended_to_utf_8():
    assert found_in(b"started\n" + CUMMIN.replace("\n", "\r\n").encode("utf-16-le")) == found_in(CUMMIN)


def test_ranks_are_kept_apart_in_json_lines():
    rows = [line.split(" ", 2) for line in interleaved(TEXTS[:3], lambda rank, n: f"{rank} {n} ").splitlines()]
    log = "".join(json.dumps({"ts": int(n) / 8, "rank": int(rank), "msg": text}) + "\n" for rank, n, text in rows)
    assert found_in(log) == found_in("".join(TEXTS[:3]))


def raised_in_torch(statement):
    path = Path("site-packages/torch/_inductor/a_module_with_a_name_that_is_long.py").absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"def lower_the_operator(buffers):\n    {statement}\n\nlower_the_operator({{}})\n")
    try:
        exec(compile(path.read_text(), path, "exec"), {})
    except Exception as error:
        return error


def by_rich(error, width, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding, "backslashreplace")
    Console(file=file, width=width).print(Traceback.from_exception(type(error), error, error.__traceback__))
    file.seek(0)
    return file.read()


@pytest.mark.parametrize(("width", "encoding"), [(60, "utf-8"), (80, "ascii"), (100, "utf-8"), (140, "utf-8")])
@pytest.mark.parametrize("statement", ["buffers['buf3']", f"raise ValueError({'this cannot be lowered, ' * 8!r})"])
def test_rich_wraps_paths_and_messages(width, encoding, statement):
    error = raised_in_torch(statement)
    assert found_in(by_rich(error, width, encoding)) == found_in("".join(traceback.format_exception(error)))


def test_a_signature_is_not_made_from_source_that_rich_cropped():
    report = report_of(by_rich(raised_in_torch(f"assert buffers and {'not buffers and ' * 8} buffers"), 100))
    assert (report.exit_code, report.failures) == (3, []) and "rich cut off" in report.notes[0]


@pytest.mark.parametrize("width", [60, 80, 100, 110])
@pytest.mark.parametrize("at_spaces", [False, True])
def test_hard_wrapped_lines_are_no_verdict(width, at_spaces):
    def wrap(line):
        return textwrap.wrap(line, width) if at_spaces else re.findall(f".{{1,{width}}}", line)

    lines = [part for line in ("start\n" * 30 + CUMMIN).splitlines() for part in wrap(line) or [""]]
    report = report_of("\n".join(lines))
    assert (report.exit_code, report.failures) == (3, [])
    number = int(re.match(r"Line (\d+) of pasted.log shows a compiler error", report.notes[0])[1])
    assert "File" in lines[number - 1] + lines[number - 2]


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("ok\n" * 700_000 + "FAILED test_a.py::test_b - torch._inductor.exc.InductorError: Lowe...\n", 700_001),
        ("ok\n" + CUMMIN[: CUMMIN.index("torch._inductor.exc")], 2),
        ("ok\nok\n" + "run[1]: " + CUMMIN.replace("\n", "#012"), 3),
    ],
    ids=["only named", "cut off", "on one line"],
)
def test_signs_of_an_error_are_never_none_found(cli, log, line):
    run = cli("classify", "-", stdin=log)
    assert run.code == 3 and f"Line {line} of standard input" in run.text and "No torch.compile failure" not in run.text


def test_what_only_looks_like_a_sign_is_none():
    log = (
        "    except torch._dynamo.exc.Unsupported:  # fall back\n    raise InductorError(e, frame)\nFile saved\n"
        'Stack (most recent call last):\n  File "/e/site-packages/torch/_dynamo/utils.py", line 3, in warn\n    log()\n'
        'Traceback (most recent call last):\n  File "a.py", line 1\n    x x\nSyntaxError: invalid syntax\n'
    )
    report = report_of(log)
    assert (report.exit_code, report.notes) == (1, [])


def test_a_rank_that_was_ended_in_the_middle_is_no_doubt():
    assert found_in(interleaved([CUMMIN, CUMMIN[:900].rpartition("\n")[0]], PREFIXES["slurm"])) == found_in(CUMMIN)


def test_a_report_in_a_folder_of_logs_is_no_log(cli):
    Path("run.log").write_text(CUMMIN)
    for _ in range(2):
        assert "seen 1 time" in cli("classify", ".", "--json", "found.json").text


def test_a_damaged_archive_is_read_as_far_as_it_goes():
    noise = random.Random(0).randbytes(50_000).hex()
    found = report_of(gzip.compress((CUMMIN + noise).encode())[:-5000])
    assert (found.exit_code, found.failures[0].id) == (0, "5b96f436") and "cut short" in found.notes[0]
    for content in (lzma.compress(noise.encode())[:-5000], zipped(a=CUMMIN)[:-40], junit(CUMMIN)[:100]):
        report = report_of(content)
        assert report.exit_code == 3 and "cut short or damaged" in report.notes[0]


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lambda data: zipped(a=data), lambda data: zipped(a=gzip.compress(data))]
)
def test_an_archive_that_unpacks_beyond_the_limit_is_refused(monkeypatch, pack):
    monkeypatch.setattr(reading, "UNPACKED_BYTES", 1 << 20)
    with pytest.raises(compilecheck.UsageError, match="unpacks to more than 1 MiB and more than 200 times"):
        classify(pack(b"\n" * (2 << 20)))
    assert classify(b"\n" * (2 << 20)) == []


def test_a_wordless_error_of_a_lowering_is_told_by_its_line_and_not_by_its_dump():
    found = signature.of_error(parse.errors_in(CUMMIN)[0])
    assert (found.id, found.message) == ("5b96f436", "assert 0 <= dim < ndim + offset")
