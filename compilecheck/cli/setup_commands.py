"""The commands about compilecheck itself: its scenarios, this machine, and its cached environments."""

import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from compilecheck.cli.options import Json, Target, with_settings
from compilecheck.settings import Settings, parse_bytes

if TYPE_CHECKING:
    from compilecheck.render.document import Block

_MOST_LISTED = 500  # parameters of one target
env = typer.Typer(help="Which torch builds are cached?", no_args_is_help=True)


def _show(*blocks: "Block") -> None:
    from rich.console import Console

    from compilecheck.render import terminal

    terminal.show(blocks, Console(highlight=False))


@with_settings("python")
def list_scenarios(settings: Settings, target: Target = None) -> None:
    """Which scenarios are there, with which parameters? With a file: those in it."""
    from compilecheck.diagnose import listing
    from compilecheck.render.document import Text, facts

    blocks: list[Block] = []
    for found in listing.targets(settings, target):
        blocks += [Text(f"{found.name}  ({'CUDA' if found.names_cuda else 'CPU'})", "heading")]
        blocks += [Text(found.summary)] if found.summary else []
        rows = []
        for name, each in list(found.params.items())[:_MOST_LISTED]:
            parts = [
                str(each.default),
                f"sweep {', '.join(map(str, each.sweep))}" if each.sweep else "",
                "range {}:{}".format(*each.range) if each.range else "",
            ]
            rows.append((name, "; ".join(part for part in parts if part)))
        blocks.append(facts(*rows))
        if more := len(found.params) - len(rows):
            blocks.append(Text(f"and {more:,} more", "dim"))
    _show(*blocks)


@with_settings("python", "torch", "index")
def doctor(
    context: typer.Context,
    settings: Settings,
    save_profile: Annotated[
        Path | None, Option(metavar="FILE", help="Save this machine's card as a GPU profile.")
    ] = None,
    json: Json = None,
) -> None:
    """Is this machine fit to run?"""
    from compilecheck.cli import delivery
    from compilecheck.cli.progress import Display
    from compilecheck.diagnose import doctor as run
    from compilecheck.diagnose.session import Session

    with Display() as progress:
        session = Session(delivery.start(context, json), settings, progress)
        session.carry_out(lambda session: run.examine(session, save_profile))
    delivery.deliver(session.report(), json)


@env.command("list")
def list_environments() -> None:
    """The cached environments, least recently used first."""
    from compilecheck import folders
    from compilecheck.builds import environments
    from compilecheck.render.document import Table, Text

    cached = environments.cached()
    rows = [
        [
            Text(each.torch or "unfinished"),
            Text(f"{environments.disk_use([each]) / 2**30:.1f} GiB"),
            Text(f"{datetime.datetime.fromtimestamp(each.last_used):%Y-%m-%d %H:%M}" if each.torch else ""),
            Text(", ".join(each.packages)),
        ]
        for each in cached
    ]
    total = f"{environments.disk_use(cached) / 2**30:.1f} GiB in {folders.cache()}, with shared files counted once."
    _show(
        Table(["torch", "size", "last used", "with"], rows),
        Text(total if cached else "None is cached. --torch VERSION builds one."),
    )


@env.command()
def prune(
    keep: Annotated[str | None, Option(metavar="SIZE", help="Keep the most recent that fit, such as 12G.")] = None,
) -> None:
    """Remove cached environments, except those in use."""
    from compilecheck.builds import environments

    removed = environments.prune(parse_bytes(keep) if keep else 0)
    print(f"Removed {', '.join(each.torch or 'an unfinished install' for each in removed) or 'nothing'}.")
