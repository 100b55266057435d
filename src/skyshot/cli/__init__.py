"""The command line. It parses, calls the library and prints.

Commands import the library inside their bodies, so that `--help` does not wait for torch.
"""

import io
import logging
import sys
from collections.abc import Callable

import typer

from skyshot.cli import assessment, classify, housekeeping, labelling, maps, pictures, research, search
from skyshot.cli.flags import with_flags
from skyshot.encoders.memory import is_out_of_memory
from skyshot.support.errors import SkyshotError, UsageError
from skyshot.support.progress import console, log

app = typer.Typer(
    help="Classify satellite and aerial imagery from a few labelled examples, or from class names alone.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(housekeeping.version)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": classify.demo,
    "label": labelling.label,
    "fit": classify.fit,
    "predict": classify.predict,
    "evaluate": classify.evaluate,
    "map": maps.map_scenes,
    "sample": assessment.sample,
    "assess": assessment.assess,
    "find": search.find,
    "explain": pictures.explain,
    "export": classify.export,
    "benchmark": research.benchmark,
    "tables": research.tables,
    "flops": research.flops,
    "lowpass": pictures.lowpass,
    "datasets": housekeeping.datasets,
    "methods": housekeeping.methods,
    "cache": housekeeping.cache,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(with_flags(record.getMessage()))


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output is UTF-8 like any other file, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    notes = _Notes()
    log.addHandler(notes)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(arguments, prog_name="skyshot")
    except (SkyshotError, OSError) as error:
        console.print(f"Error: {with_flags(str(error))}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        console.print(
            "Error: The GPU ran out of memory. Free some, lower batch_size, or set SKYSHOT_DEVICE=cpu."
        )
        sys.exit(1)
    finally:
        log.removeHandler(notes)
        log.propagate = True
