"""The entry point: reads the command line, and turns every outcome into an exit code."""

import io
import re
import shutil
import signal
import sys
import traceback
from typing import Annotated, Any, NoReturn

import typer

import compilecheck
from compilecheck import exits, privacy
from compilecheck.cli import options, report_commands, setup_commands, trial_commands
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.running import interruption

app = typer.Typer(
    help="Find the size, compiler stage and torch version at which torch.compile breaks.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    # In a narrow terminal, rich's boxes cut the options' names short.
    rich_markup_mode="rich" if shutil.get_terminal_size().columns >= 80 else None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("list")(setup_commands.list_scenarios)
for command in (
    trial_commands.check,
    trial_commands.sweep,
    trial_commands.bisect,
    report_commands.classify,
    trial_commands.reduce,
):
    app.command()(command)
for command in (
    trial_commands.triage,
    report_commands.nightly,
    report_commands.compare,
    report_commands.report,
    setup_commands.doctor,
):
    app.command()(command)
app.add_typer(setup_commands.env, name="env")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"compilecheck {compilecheck.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", metavar="", help="Show the version.", callback=_show_version)
    ] = False,
) -> None: ...


def with_bare_dim(words: list[str]) -> list[str]:
    """The option parser has no optional values, so give a bare `--dim` an empty one."""
    result = list(words)
    for position, word in enumerate(words):
        following = words[position + 1] if position + 1 < len(words) else "--"
        is_option = re.match(r"-\D", following) is not None
        # `bisect --dim cumprod` and `bisect --dim repro.py` name the target, unless that came first.
        is_target = ".py" in following or (following in options.scenario_names("") and words[1:2] == ["--dim"])
        if word == "--dim" and (is_option or is_target):
            result[position] = "--dim="
    return result


def _fail(message: str, code: int) -> NoReturn:
    from compilecheck.render.document import inert, printable

    print(inert(f"compilecheck: {printable(message)}"), file=sys.stderr)
    sys.exit(code)


class _Output(io.FileIO):
    """A reader that leaves early, as `head` does, must not change what a run saves or how it exits."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _text_stream(fd: int) -> io.TextIOWrapper:
    # Logs hold any text, whatever the locale.
    raw = io.BufferedWriter(_Output(fd, "w", closefd=False))
    return io.TextIOWrapper(raw, "utf-8", "replace", line_buffering=True)


def main() -> None:
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    invocation = options.Invocation(words, words[split + 1 :])
    privacy.remember(words)
    privacy.remember_environment()
    sys.stdout, sys.stderr = _text_stream(1), _text_stream(2)
    signal.signal(signal.SIGTERM, interruption.on_sigterm)  # a cancelled CI job keeps its trials too
    try:
        app(with_bare_dim(words[:split]), prog_name="compilecheck", obj=invocation)
    except UsageError as error:
        _fail(str(error), exits.USAGE)
    except NoVerdict as error:
        _fail(str(error), exits.NO_VERDICT)
    except OSError as error:  # the machine's doing: a full disk, a folder that cannot be written
        _fail(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", exits.NO_VERDICT)
    except KeyboardInterrupt:
        sys.exit(exits.INTERRUPTED)
    except Exception:
        print(privacy.savable(traceback.format_exc()), end="", file=sys.stderr)
        _fail("this is a fault in compilecheck, not in your code. Please report it with the text above.", exits.FAULT)
