"""What `check` adds to a healthy program's own time: `python benchmarks/cost.py [llama|card|tiny|dataset ...]`.

`python benchmarks/cost.py -- SCRIPT ARGS...` times a script of your own in the present folder. Its plain run writes
for real.

Both sides start with empty compiler caches and warm bytecode, and a time is that of the whole command.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from compilecheck import folders, machine

PROGRAMS = Path(__file__).parents[1] / "tests" / "cases" / "programs"
TINY = """
import sys
import torch

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)  # with dropout
model = torch.nn.Sequential(torch.nn.Embedding(100, 32), layer, torch.nn.Linear(32, 100))
optimizer, compiled = torch.optim.AdamW(model.parameters(), 1e-3), torch.compile(model)
for _ in range(int(sys.argv[1])):
    tokens = torch.randint(0, 100, (8, 16))
    torch.nn.functional.cross_entropy(compiled(tokens).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()
"""


class Ran(NamedTuple):
    seconds: float
    output: str

    def numbers(self, pattern: str) -> list[float]:
        return [float(each) for each in re.findall(pattern, self.output, re.MULTILINE)]

    @property
    def coverage(self) -> str:
        return "".join(re.findall(r"Compared [^.]*", self.output))


def run(words: list[str], here: bool = False, **variables: str) -> Ran:
    with tempfile.TemporaryDirectory() as folder:
        variables |= {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "COLUMNS": "200"}
        start = time.monotonic()
        done = subprocess.run(
            [sys.executable, *words],
            cwd=None if here else folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return Ran(time.monotonic() - start, done.stdout + done.stderr)


def checked(script: Path, steps: int, *options: str, **variables: str) -> Ran:
    return run(
        ["-m", "compilecheck", "check", str(script), "--show-output", *options, "--", str(steps)], False, **variables
    )


def race(script: Path, steps: int) -> tuple[Ran, Ran]:
    plain, ours = run([str(script), str(steps)]), checked(script, steps)
    print(
        f"{script.stem}, {steps:,} steps: {ours.seconds / plain.seconds:.2f}x  "
        f"plain {plain.seconds:.1f} s, check {ours.seconds:.1f} s. {ours.coverage}",
        flush=True,
    )
    return plain, ours


def llama(folder: Path) -> None:
    script = folder / "regional_llama.py"
    script.write_text(
        (PROGRAMS / script.name).read_text() + "print('peak', torch.cuda.max_memory_reserved() / 2**30)\n"
    )
    every = checked(script, 20, "--every-call")
    step, peak = r"^\d+ \S+ ([\d.]+) s$", r"^peak ([\d.]+)"
    print(
        f"every call: median step {statistics.median(every.numbers(step)):.2f} s, {every.numbers(peak)[0]:.1f} GiB",
        flush=True,
    )
    plain, ours = race(script, 2000)
    # One step's time is printed too coarsely, so the plain one is the mean of many.
    plain_step, compared_step = statistics.mean(plain.numbers(step)[10:]), statistics.median(every.numbers(step))
    print(f"a compared step: {compared_step / plain_step:.1f}x  plain {plain_step:.3f} s")
    (theirs,), (own,) = plain.numbers(peak), ours.numbers(peak)
    print(f"GPU memory: {own / theirs:.2f}x  plain {theirs:.1f} GiB, check {own:.1f} GiB")


def card(_folder: Path) -> None:
    """Peak GPU memory, and the verdict with a quarter more than the plain run needs."""
    script = str(PROGRAMS.parent / "stacks" / "full_card.py")

    def measure(kind: str) -> str:
        check, peak = ["-m", "compilecheck", "check", "--show-output", script, "--", kind], r"^(\d+\.\d+)$"
        (plain,) = run([script, kind]).numbers(peak)
        (free,) = run(check).numbers(peak)
        capped = run([*check, str(1.25 * plain)])
        peaks = f"{free / plain:.2f}x  plain {plain:.1f} GiB, check {free:.1f} GiB"
        return f"{kind}: {peaks}. With a quarter more than plain, a pass in {capped.seconds:.0f} s: {capped.coverage}"

    with ThreadPoolExecutor() as pool:
        for done in as_completed([pool.submit(measure, kind) for kind in ("serve", "blocks", "train")]):
            print(done.result(), flush=True)


def own_script(words: list[str]) -> None:
    check = ["-m", "compilecheck", "check", "--", sys.executable, *words]
    run(check, here=True)  # writes the bytecode, for which the side that goes first would otherwise pay alone
    ours = run(check, here=True)
    plain = run(words, here=True)
    print(
        f"{ours.seconds / plain.seconds:.2f}x  plain {plain.seconds:.1f} s, check {ours.seconds:.1f} s. {ours.coverage}"
    )


def tiny(folder: Path) -> None:
    (script := folder / "tiny_transformer.py").write_text(TINY)
    checked(script, 1)
    race(script, 10_000)


def dataset(_folder: Path) -> None:
    script = PROGRAMS / "trainer_holds_dataset.py"
    for rows in (2000, 20_000):
        seconds = statistics.median(checked(script, 0, ROWS=str(rows)).seconds for _ in range(3))
        print(f"{script.stem}, {rows:,} rows: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folders.cache() / "bytecode")
    benchmarks = {each.__name__: each for each in (llama, card, tiny, dataset)}
    if sys.argv[1:2] == ["--"]:
        own_script(sys.argv[2:])
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or list(benchmarks)[0 if machine.gpus() else 2 :]:
            benchmarks[name](Path(scratch))
