"""The draft of a bug report, under the headings of PyTorch's torch.compile template.

It is written for a maintainer, who has only the reproducer. Advice to the user stays in the terminal.
"""

import os
import re
import textwrap
from collections.abc import Iterator

from compilecheck.render import location, markdown, phrases, sections
from compilecheck.render.document import Block, Code, Text
from compilecheck.render.findings import findings
from compilecheck.report.model import Failure, Report
from compilecheck.report.result import of_trials

# The only variables that a report records, besides those that the failure was seen to need.
_VARIABLES = (
    "OMP_NUM_THREADS",
    "ATEN_CPU_CAPABILITY",
    "TORCHINDUCTOR_MAX_AUTOTUNE",
    "TORCHINDUCTOR_FREEZING",
    "TORCHINDUCTOR_CPP_WRAPPER",
)
_TITLE_CHARS = 120
_OWN_WORDS = (
    "<!-- Drafted by compilecheck. Read it, and post it under your own name. -->\n\n"
    "**IN YOUR OWN WORDS: replace this line with what you were doing, and how the bug affects you.**\n\n"
)
_ASKS_FOR_NIGHTLY = re.compile(r"--(?:torch[ =]|versions[ =]\S*:)nightly\b")


def draft(report: Report, collect_env: str | None) -> str:
    failure = report.failures[0]
    reproducer = report.reduction if report.reduction and report.reduction.verified else None
    place = phrases.environment(report.environments[0])
    description = [*_opening(failure, place)]
    if reproducer:
        description += [Text(f"This script was seen to fail {reproducer.verified}:"), Code(reproducer.source, "python")]
    else:
        description.append(Text("No script was found that shows it without the rest of the program."))
    description += [*findings(_as_seen_by_others(report)), *_simulation(report)]
    error = (reproducer and reproducer.error) or failure.traceback or phrases.headline(failure)
    given = [f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ]
    needed = re.findall(r"(\w+=\S*) in the environment", failure.cause or "")
    settings = " ".join(dict.fromkeys([*given, *needed]))
    versions: list[Block] = [Text(_newest(report)), Code(collect_env or place, "", "collect_env")]
    parts = {
        "🐛 Describe the bug": _OWN_WORDS + markdown.write(description),
        "Error logs": markdown.write([Code(error, "", "Traceback" if error.count("\n") > 20 else None)]),
        "Versions": markdown.write([*versions, *([Code(settings, "sh")] if settings else [])]),
    }
    body = "\n".join(f"### {heading}\n\n{text}" for heading, text in parts.items())
    return f"# {markdown.escape(title(failure))}\n\n{body}"


def title(failure: Failure) -> str:
    """Cut only between words, so never inside a number."""
    culprit = (failure.location and location.culprit(failure.location)) or location.short(failure.operator or "")
    text = location.symptom(failure) + (f" from {culprit}" if culprit else "")
    if failure.kind not in ("mismatch", "signal") and failure.message:
        text += f": {failure.message}"
    return textwrap.shorten(
        f"[torch.compile] {text}", _TITLE_CHARS, placeholder=" ...", break_on_hyphens=False, break_long_words=False
    )


def _opening(failure: Failure, place: str) -> Iterator[Block]:
    if failure.stage == "comparison" or failure.kind == "mismatch":
        yield Text(f"On {place}, compiled code does not do what eager does.")
    else:
        yield Text(f"On {place}, torch.compile fails ({phrases.where(failure)}), and eager works.")
    if failure.location and (before := location.stage(failure.location)):
        yield Text(before)
    if known := failure.known:
        yield Text(f"It may be the same as this known bug: {known.title} {known.url or ''}")


def _as_seen_by_others(report: Report) -> Report:
    """Without the user's own lines, a search that tried nothing, or what only describes the script above."""
    ablation = report.ablation.model_copy(update={"user_line": None})
    searches = [each for each in report.searches if each.seen]
    return report.model_copy(update={"ablation": ablation, "reduction": None, "searches": searches})


def _simulation(report: Report) -> Iterator[Block]:
    if any(trial.simulated for trial in report.trials):
        yield Text(sections.SIMULATED)
    elif any(trial.compile_only for trial in report.trials):
        yield Text(sections.COMPILE_ONLY)


def _newest(report: Report) -> str:
    tried = ", ".join(dict.fromkeys(each.torch for each in report.environments))
    nightlies = [each for each in report.environments if ".dev" in each.torch]
    if not (nightlies and _ASKS_FOR_NIGHTLY.search(report.command)):
        return f"The newest nightly build of torch was not tried. Tried: {tried}."
    newest = max(nightlies, key=lambda each: each.torch.partition(".dev")[2])
    own = [trial for trial in report.own_trials if trial.environment == newest.id]
    results = {"found": "fails too", "nothing": "does not show it", "unknown": "gave no verdict"}
    result = results[of_trials(own)]
    return f"The newest nightly build of torch that could be run, {newest.torch}, {result}. Tried: {tried}."
