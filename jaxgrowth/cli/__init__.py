"""The command line. Commands import the library when they run, so that `--help` is quick."""

import gc
import os
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

from jaxgrowth import __version__
from jaxgrowth.cli.output import tell
from jaxgrowth.errors import JaxgrowthError

INTERRUPTED = 130  # the exit status after Ctrl-C
COMMANDS = {
    **{name: name for name in ("demo", "fit", "zscores", "check")},
    **dict.fromkeys(["contrast", "recovery", "response", "prevalence", "episodes"], "results"),
    **{name: name for name in ("forecast", "smooth", "velocity", "simulate", "power")},
}
"""Each is a function of that name, in the module beside it."""

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can show children's data
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"jaxgrowth {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Drift-and-diffusion models and growth velocity for longitudinal child growth."""


def _without_tracebacks(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            raise  # as in `| head`: typer ends quietly
        except (JaxgrowthError, OSError) as error:
            tell(f"Error: {error}")
            raise typer.Exit(1) from None

    return run


for _name, _home in COMMANDS.items():
    app.command(_name)(_without_tracebacks(getattr(import_module(f"{__name__}.{_home}"), _name)))


def main() -> None:
    # Most objects are the libraries' own and last to the end. By default Python searches them for
    # garbage again and again while importing, and once more on exit.
    gc.set_threshold(20_000)
    try:
        app(prog_name="jaxgrowth")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:  # every file is whole by now, so do not wait for the compiler
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        raise
    finally:
        gc.freeze()
