"""Writes blocks to a terminal with rich."""

import textwrap
from collections.abc import Iterable

from rich import box, table, text
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding

from compilecheck.render.document import Block, Code, Labelled, Table, Text, inert, printable

_INDENT, _GAP = 2, 3
_SHORT = 12  # a cell such as "flaky A 2/5" stays on one line
_STYLES = {"heading": "bold", "answer": "bold cyan", "dim": "dim", "warning": "yellow", "pass": "green"}
_STYLES |= {"invalid": "dim", "inconclusive": "yellow", "flaky": "yellow", "timeout": "magenta"}
_STYLES |= {
    f"failure{n}": colour for n, colour in enumerate(["red", "magenta", "blue", "cyan", "bright_red", "bright_magenta"])
}


def _text(block: Text) -> text.Text:
    # A rich Text, never a string: a string would be read as markup.
    return text.Text(printable(block.text), " ".join(_STYLES.get(name, "") for name in block.style.split()).strip())


def _table(block: Table, width: int) -> table.Table:
    widths = _widths(block, width) if block.header else None
    if block.header and not widths:
        block = _stacked(block)
    drawn = table.Table(
        box=box.SIMPLE_HEAD if widths else None, show_header=bool(widths), show_edge=False, pad_edge=False
    )
    for number, title in enumerate(block.header or [""] * len(block.rows[0])):
        column_width = widths[number] if widths else None
        drawn.add_column(
            text.Text(printable(title)), overflow="fold", width=column_width, no_wrap=not (widths or number)
        )
    for row in block.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _widths(block: Table, width: int) -> list[int] | None:
    """Column widths that break no word, if there are such: `dim=1` above `024` would mislead."""
    columns = list(zip(block.header, *([cell.text for cell in row] for row in block.rows)))
    widths = [max(map(_least_width, column)) for column in columns]
    spare = width - sum(widths) - _GAP * (len(widths) - 1)
    if spare < 0:
        return None
    for number, column in enumerate(columns):
        more = min(spare, max(cell_len(line) for cell in column for line in cell.split("\n")) - widths[number])
        widths[number] += more
        spare -= more
    return widths


def _least_width(cell: str) -> int:
    if len(cell) <= _SHORT:
        return cell_len(cell)
    return max(map(cell_len, cell.split()), default=cell_len(cell))


def _stacked(block: Table) -> Table:
    """Each row as a list of labelled facts, with a blank line between."""
    rows = [
        [*([Text(title, "dim"), cell] for title, cell in zip(block.header, row)), [Text("")] * 2] for row in block.rows
    ]
    return Table([], [fact for row in rows for fact in row][:-1])


def _labelled(block: Labelled, console: Console) -> None:
    """No word is broken, since it may be a path or a link."""
    margin = len(block.label) + _INDENT
    lines = [line for each in block.lines for line in printable(each).splitlines()]
    if not block.is_command:
        wrapper = textwrap.TextWrapper(max(20, console.width - margin), break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    for number, line in enumerate(lines):
        label = _text(Text("" if number else block.label, f"heading {block.style}"))
        padding = " " * (margin - len(label))
        console.print(text.Text.assemble(label, padding, inert(line)), soft_wrap=True)


def show(blocks: Iterable[Block], console: Console) -> None:
    for number, block in enumerate(blocks):
        if isinstance(block, Labelled):
            if number:
                console.print()
            _labelled(block, console)
        elif isinstance(block, Code):
            if not block.folded_as:  # never wrapped by us, so that it can be pasted
                console.print(text.Text(inert(printable(block.text)).rstrip("\n")), soft_wrap=True)
        elif isinstance(block, Table):
            if block.rows:
                drawn = _table(block, console.width - _INDENT)
                _print(console, Padding(drawn, (0, 0, 0, _INDENT), expand=False))
        elif "heading" in block.style:
            if number:
                console.print()
            _print(console, _text(block))
        else:
            _print(console, Padding(_text(block), (0, 0, 0, _INDENT), expand=False))


def _print(console: Console, renderable: text.Text | Padding) -> None:
    """Line by line, without the padding that rich leaves at the ends."""
    for segments in console.render_lines(renderable, pad=False):
        line = text.Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        if (escaped := inert(line.plain)) != line.plain:  # only now is it known what starts a line
            line = text.Text(escaped)
        console.print(line, soft_wrap=True)
