"""Writes blocks to a terminal with rich."""

from collections.abc import Iterable

from rich import box, table, text
from rich.console import Console
from rich.padding import Padding

from compilecheck.render.document import Block, Code, Table, Text, printable

_STYLES = {"heading": "bold", "answer": "bold cyan", "dim": "dim", "warning": "yellow", "pass": "green"}
_STYLES |= {"invalid": "dim", "inconclusive": "yellow", "flaky": "yellow", "timeout": "magenta"}
_STYLES |= {
    f"failure{n}": colour for n, colour in enumerate(["red", "magenta", "blue", "cyan", "bright_red", "bright_magenta"])
}


def _text(block: Text) -> text.Text:
    # A rich Text, never a string: a string would be read as markup.
    return text.Text(printable(block.text), " ".join(_STYLES.get(name, "") for name in block.style.split()).strip())


def _table(block: Table) -> table.Table:
    drawn = table.Table(
        box=box.SIMPLE_HEAD if block.header else None, show_header=bool(block.header), show_edge=False, pad_edge=False
    )
    for number, title in enumerate(block.header or [""] * len(block.rows[0])):
        drawn.add_column(text.Text(printable(title)), overflow="fold", no_wrap=not block.header and not number)
    for row in block.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def show(blocks: Iterable[Block], console: Console) -> None:
    for number, block in enumerate(blocks):
        if isinstance(block, Code):
            if not block.folded_as:  # never wrapped by us, so that it can be pasted
                console.print(text.Text(printable(block.text).rstrip("\n")), soft_wrap=True)
        elif isinstance(block, Table):
            if block.rows:
                _print(console, Padding(_table(block), (0, 0, 0, 2), expand=False))
        elif "heading" in block.style:
            _print(console, text.Text("\n" * bool(number)) + _text(block))
        else:
            _print(console, Padding(_text(block), (0, 0, 0, 2), expand=False))


def _print(console: Console, renderable: text.Text | Padding) -> None:
    """Line by line, without the padding that rich leaves at the ends."""
    for segments in console.render_lines(renderable, pad=False):
        line = text.Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
