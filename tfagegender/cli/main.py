"""Parses the command line, calls the function of the same name, and prints errors as one line."""

import atexit
import difflib
import gc
import os
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags

import tfagegender
from tfagegender.cli.commands import COMMANDS
from tfagegender.core.console import configure_standard_output, quote_argument
from tfagegender.core.errors import TrainingStoppedError, UserError, make_unknown_name_error
from tfagegender.core.process_pool import allow_forking
from tfagegender.core.runtime_setup import block_optional_keras_imports
from tfagegender.storage.filesystem import expand_wildcards

_FLAG_DEFINERS: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}
_HELP_WIDTH = 100
_HELP_FLAGS = {"-h", "--help", "-help", "--helpfull", "--helpshort"}


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the command in `argv`, which defaults to `sys.argv[1:]`. Exits with 1 on an error and 130 on a signal."""
    try:
        _dispatch_command(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # The consumer, such as head, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (KeyboardInterrupt, TrainingStoppedError) as interruption:
        print(str(interruption) or "Interrupted.", file=sys.stderr)
        sys.exit(130)
    except UserError as error:
        sys.exit(f"Error: {' '.join(str(error).splitlines())}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error} ({error.filename or 'output'}): check the path and the free space.")


def _dispatch_command(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(tfagegender.__version__)
    elif not arguments or arguments[0] in _HELP_FLAGS:
        listing = "".join(f"  {name:<10}{command.summary}\n" for name, command in COMMANDS.items())
        print(f"usage: tfagegender COMMAND [FLAGS]\n\n{listing}\nEach command accepts --help.")
    elif arguments[0] not in COMMANDS:
        raise make_unknown_name_error("command", arguments[0], COMMANDS)
    elif _HELP_FLAGS & set(arguments):
        print(_format_help(arguments[0], full="--helpfull" in arguments))
    else:
        _run_command(arguments[0], *parse_flags(arguments[0], arguments[1:]))


def _format_help(name: str, full: bool) -> str:
    command = COMMANDS[name]
    required = "".join(f" --{flag.name}={flag.name.upper()}" for flag in command.flags if flag.required)
    usage = f"usage: tfagegender {name}{required} [FLAGS] {command.positional}".rstrip()
    lines = [usage, "", command.summary, f"Example: tfagegender {name} {command.example}", ""]
    for flag in command.flags + command.advanced_flags if full else command.flags:
        label = f"  --{'[no]' if flag.value_type is bool else ''}{flag.name}"
        lines.append(textwrap.fill(flag.help, _HELP_WIDTH, initial_indent=f"{label:<25} ", subsequent_indent=" " * 26))
    if command.advanced_flags and not full:
        names = " ".join(f"--{flag.name}" for flag in command.advanced_flags)
        listing = textwrap.fill(names, _HELP_WIDTH, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        lines += ["", "More flags, which --helpfull explains:", listing]
    return "\n".join(lines)


def parse_flags(name: str, arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Returns the positional arguments of the command `name`, and the values of the flags that are present."""
    command, values = COMMANDS[name], flags.FlagValues()
    command_flags = command.flags + command.advanced_flags
    hint = f"see 'tfagegender {name} --help'"
    for flag in command_flags:
        _FLAG_DEFINERS[flag.value_type](flag.name, None, flag.help, flag_values=values)
    try:
        positional = values([name, *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        matches = difflib.get_close_matches(error.flagname, [flag.name for flag in command_flags], n=1)
        raise UserError(
            f"Unknown flag --{error.flagname}. "
            + (f"Did you mean: {matches[0]}?" if matches else f"For the flags, {hint}.")
        ) from None
    except flags.Error as error:
        raise UserError(f"{error}: {hint}.") from None
    options = {flag.name: values[flag.name].value for flag in command_flags if values[flag.name].present}
    for flag in command_flags:
        if options.get(flag.name) == "" or (flag.required and flag.name not in options):
            raise UserError(f"--{flag.name} needs a value: {hint}.")
    if positional and not command.positional:
        raise UserError(f"Unexpected argument '{positional[0]}': write flags as --name=value, and {hint}.")
    if name == "track" and not positional:
        raise UserError(
            f"Give one video or more, a camera index or a stream URL, as in: tfagegender {name} {command.example}"
        )
    return positional, options


def _run_command(name: str, positional: list[str], options: dict[str, Any]) -> None:
    _configure_process(name)
    if name in ("predict", "track") and "output" not in options:
        options.setdefault("format", "table")
    if name == "predict":
        _run_predict(positional, options)
        return
    if name == "track":
        tfagegender.track([match for source in positional for match in expand_wildcards(source)], **options)
        return
    result = getattr(tfagegender, name)(**options)
    if name == "train" and "count" in result:
        _print_next_steps(result)
    elif name == "sweep":
        print(result["markdown"])
        if failure_count := len(result["failed"]):
            raise UserError(
                f"{failure_count} variants failed: correct the errors in the table, and run the sweep again."
            )


def _configure_process(name: str) -> None:
    """Applies process-wide settings, which the Python API leaves to its caller."""
    if name in ("predict", "track", "serve"):
        # Images are already processed in parallel, so these libraries' thread pools would oversubscribe the cores.
        for variable in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
            os.environ.setdefault(variable, "1")
        if name == "predict":
            allow_forking()
    else:
        # TensorFlow creates millions of long-lived objects, which the garbage collector would scan repeatedly.
        gc.set_threshold(200_000)
        block_optional_keras_imports()
    configure_standard_output()
    atexit.register(gc.freeze)  # Skips the final garbage collection.


def _run_predict(paths: list[str], options: dict[str, Any]) -> None:
    from tfagegender.workflows.predict import stream_predictions

    statuses = {result["status"] for result in stream_predictions(paths, **options)}
    if statuses == {"unreadable"} and not options.get("resume"):
        raise UserError("None of the images could be read: the results give each cause.")


def _print_next_steps(metrics: dict[str, Any]) -> None:
    run = quote_argument(metrics["run"])
    # `make demo` runs without activating its environment, so a bare name would not be found.
    script_directory = "" if os.path.dirname(sys.executable) in os.get_exec_path() else os.path.dirname(sys.executable)
    tensorboard = quote_argument(os.path.join(script_directory, "tensorboard"))
    command = quote_argument(os.path.join(script_directory, "tfagegender"))
    print(f"Finished{' (on synthetic data)' if metrics['synthetic'] else ''}: {metrics['run']}\nNext:")
    print(f"  {tensorboard} --logdir {run}")
    if metrics["synthetic"]:
        print(f"  {command} predict PHOTOS")
        print(f"  {command} prepare --dataset=csv --source=LABELS.csv --output=DATA")
        print(f"  {command} train --fusion=feature --data=DATA --output=RUN")
    else:
        print(f"  {command} predict --model={run} PHOTOS")
        print(f"  {command} export --run={run} --format=onnx --output=MODEL")
