"""Writes blocks as GitHub Markdown, in which no text can become markup, a mention or a link to an issue."""

import re
from collections.abc import Iterable

from compilecheck.render.document import Block, Code, Labelled, Table, inert, printable

_URL = r"https://github\.com/[\w./-]+"


def escape(text: str) -> str:
    def safe(found: re.Match[str]) -> str:
        part = found[0]
        entities = {"<": "&lt;", "&": "&amp;", "\n": "<br>", "@": "@&#8203;", "#": "\\#&#8203;"}
        return part if part.startswith("https") else entities.get(part, f"\\{part}")

    return re.sub(
        rf"{_URL}|[\\`*\[\]<>&|~$@#!\n]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[-+=]", safe, printable(text).strip()
    )


def fenced(text: str, language: str = "") -> str:
    text = printable(text).rstrip("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _block(block: Block) -> str:
    if isinstance(block, Code):
        code = fenced(block.text, block.language)
        return (
            f"<details><summary>{escape(block.folded_as)}</summary>\n\n{code}\n\n</details>"
            if block.folded_as
            else code
        )
    if isinstance(block, Labelled):
        text = "\n".join(block.lines)
        return f"**{escape(block.label)}**" + (f"\n\n{fenced(text, 'sh')}" if block.is_command else f" {escape(text)}")
    if isinstance(block, Table):
        rows = [[escape(cell.text) for cell in row] for row in block.rows]
        if not block.header or not rows:
            return "\n".join(f"- **{first}**: {': '.join(rest)}" for first, *rest in rows)
        return "\n".join(
            f"| {' | '.join(row)} |" for row in [[*map(escape, block.header)], ["---"] * len(block.header), *rows]
        )
    text = escape(block.text)
    if "heading" in block.style:
        return f"#### {text}"
    return f"**{text}**" if block.style == "answer" else text


def write(blocks: Iterable[Block]) -> str:
    return inert("\n\n".join(filter(None, map(_block, blocks))) + "\n")
