"""The draft of a bug report, under the headings of PyTorch's torch.compile template."""

import os

from compilecheck.render import markdown, phrases, sections
from compilecheck.render.document import Block, Code, Text
from compilecheck.render.findings import findings
from compilecheck.report.model import Report

# The only variables that a report records.
_VARIABLES = (
    "OMP_NUM_THREADS",
    "ATEN_CPU_CAPABILITY",
    "TORCHINDUCTOR_MAX_AUTOTUNE",
    "TORCHINDUCTOR_FREEZING",
    "TORCHINDUCTOR_CPP_WRAPPER",
)


def draft(report: Report, collect_env: str | None) -> str:
    failure, known = report.failures[0], report.failures[0].known
    place = phrases.environment(report.environments[0])
    opening: list[Block] = [
        Text(f"On {place}, torch.compile fails in {phrases.where(failure)}:"),
        Code(phrases.headline(failure)),
    ]
    if known:
        opening.append(
            Text(f"A known issue has the same signature; consider commenting there: {known.title} {known.url or ''}")
        )
    if report.reduction:
        opening.append(Code(report.reduction.source, "python"))
    settings = " ".join(f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ)
    parts: dict[str, list[Block]] = {
        "🐛 Describe the bug": [*opening, *findings(report), *sections.limits(report)],
        "Error logs": [
            Code(failure.traceback or phrases.headline(failure), "", "Traceback"),
            Text("Attach the log in torch_trace/, or what tlparse makes of it."),
        ],
        "Versions": [Code(collect_env or place, "", "collect_env"), *([Code(settings, "sh")] if settings else [])],
    }
    title = markdown.escape(f"[{phrases.stage(failure.stage)}] {phrases.headline(failure)}"[:120])
    body = "\n".join(f"### {heading}\n\n{markdown.write(blocks)}" for heading, blocks in parts.items())
    return f"# {title}\n\n<!-- Drafted by compilecheck. Read it, and post it under your own name. -->\n\n{body}"
