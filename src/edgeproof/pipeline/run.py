"""`edgeproof run`: Snakemake does the work, and we show its progress and the verdicts."""

import io
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path

from snakemake import cli as snakemake_cli
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

from edgeproof.errors import EdgeproofError
from edgeproof.pipeline import display
from edgeproof.system.files import BUNDLE, read_text
from edgeproof.system.progress import tell

VERDICTS = Path("reports/verdicts.txt")


def _wants_snakemakes_log(options: Namespace) -> bool:
    """These ask for something that only that log tells, or run the jobs out of our sight."""
    about_the_log = (options.verbose, options.printshellcmds, options.quiet is not None, options.logger)
    instead_of_running = (options.dryrun, options.lint, options.report)
    elsewhere = (options.executor not in (None, "local"), options.profile, options.directory)
    return any((*about_the_log, *instead_of_running, *elsewhere))


def _say_how_it_ended(summary: display.RunSummary, status: int) -> None:
    if status and summary.ran_jobs:
        tell(f"The whole log is {display.LOG}")
    was_idle = summary.was_executed and not summary.ran_jobs and not status
    if was_idle:
        tell("Nothing to be done: every result that was asked for is current.")
    if summary.report_is_current and (summary.ran_jobs or was_idle):
        print(f"{read_text(VERDICTS)}The evidence is in reports/index.html")


def run(arguments: Sequence[str], shows_log: bool = False) -> int:
    """Run the workflow with these arguments for Snakemake, and return the exit status."""
    own = ["--snakefile", str(BUNDLE / "Snakefile"), "--workflow-profile", str(BUNDLE / "profiles/default")]
    snakemake_cli.get_argument_parser().parse_args([*own, *arguments])  # It prints a mistake, and exits.
    with redirect_stderr(io.StringIO()):  # This one would announce the profile.
        parser, options = snakemake_cli.parse_args([*own, *arguments])
    if not (shows_log or _wants_snakemakes_log(options)):
        LoggerPluginRegistry().register_plugin(display.PLUGIN_NAME, display)
        options.logger = [display.PLUGIN_NAME]
    summary = display.LogHandler.summary
    try:
        has_succeeded = snakemake_cli.args_to_api(options, parser)
    except SystemExit as stop:  # The workflow has said why.
        status = int(stop.code or 0)
    except Exception as error:
        raise EdgeproofError(f"Snakemake: {error}") from None
    else:
        status = 0 if has_succeeded else 2
        if status and summary.snakemake_errors:
            tell("\n".join(summary.snakemake_errors))
    _say_how_it_ended(summary, status)
    return status
