"""A Snakemake logger plugin that shows a run's progress, and writes Snakemake's own log to a file."""

import logging
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, TextIO

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from tqdm import tqdm

from edgeproof.pipeline.forecast import ForecastJob
from edgeproof.system.progress import ACTIVITY_MARK, tell
from edgeproof.system.text import printable

PLUGIN_NAME = "edgeproof"
LOG = Path("logs/snakemake.log")
REFRESH_SECONDS = 0.25


@dataclass
class RunSummary:
    """What `edgeproof run` needs to know afterwards."""

    was_executed: bool = False  # Not so for --dag, --summary and the like.
    ran_jobs: bool = False
    report_is_current: bool = False
    snakemake_errors: list[str] = field(default_factory=list)


@dataclass
class _RunningJob:
    task: ForecastJob
    log: Path
    bytes_read: int = 0

    def new_lines(self) -> list[str]:
        with suppress(OSError), self.log.open("rb") as stream:
            stream.seek(self.bytes_read)
            whole_lines = stream.read().rpartition(b"\n")[0]
            self.bytes_read += len(whole_lines) + 1 if whole_lines else 0
            return whole_lines.decode(errors="replace").splitlines()
        return []


class _Progress:
    """A bar on a terminal. Elsewhere, a line as each piece of work begins."""

    def __init__(self, tasks: list[ForecastJob]) -> None:
        self._waiting = {task.output: task for task in tasks}
        self._count, self._done = len(tasks), 0
        self._running: dict[int, _RunningJob] = {}  # By Snakemake's job id.
        self._shown: set[str] = set()  # A hunt's shards share a name, and often an error.
        self._activity = ""
        self._bar = None
        if sys.stderr.isatty():
            layout = "{percentage:3.0f}% |{bar:12}| {elapsed} {desc}"
            total = sum(task.seconds for task in tasks) + 1
            self._bar = tqdm(total=total, bar_format=layout, dynamic_ncols=True, leave=False)

    def start(self, job_id: int, outputs: list[str], log: str) -> None:
        # Snakemake writes a file's flags after its name, as in "a.json (update)".
        output = next((each for each in self._waiting if outputs[0].startswith(each)), None)
        if output is None:
            return
        task = self._waiting.pop(output)
        self._running[job_id] = _RunningJob(task, Path(log))
        if not self._bar and task.name not in self._shown:
            tell(f"[{self._done}/{self._count} done] {task.name}")
        self._shown.add(task.name)
        self.refresh()

    def end(self, job_id: int) -> None:
        self.refresh()
        if job := self._running.pop(job_id, None):
            self._done, self._activity = self._done + 1, ""
            if self._bar:
                self._bar.update(job.task.seconds)

    def refresh(self) -> None:
        for line in (line for job in self._running.values() for line in job.new_lines()):
            if line.startswith(ACTIVITY_MARK):
                self._activity = printable(line.removeprefix(ACTIVITY_MARK))
            elif line not in self._shown:
                self._shown.add(line)
                tell(printable(line))
        if self._bar:
            names = "; ".join(dict.fromkeys(job.task.name for job in self._running.values()))
            self._bar.set_description_str(f"{names} ({self._activity})" if self._activity else names)

    def close(self) -> None:
        if self._bar:
            self._bar.close()


class LogHandler(LogHandlerBase):
    """Snakemake creates it, so `summary` belongs to the class. A process makes one run."""

    summary: ClassVar[RunSummary] = RunSummary()
    writes_to_stream, writes_to_file = True, False
    has_filter, has_formatter, needs_rulegraph = True, False, False

    def __post_init__(self) -> None:
        self._progress: _Progress | None = None
        self._log: TextIO | None = None
        self._closing = threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        event = getattr(record, "event", None)
        fields = vars(record)
        if "edgeproof" in fields:
            self._take_our_own(record.getMessage(), fields["edgeproof"])
        elif event == LogEvent.WORKFLOW_STARTED:
            self.summary.was_executed = True
        elif self._progress and event == LogEvent.JOB_INFO and fields["log"]:
            self._progress.start(fields["jobid"], fields["output"], fields["log"][0])
        elif self._progress and event == LogEvent.JOB_FINISHED:
            self._progress.end(fields["job_id"])
        elif self._progress and event == LogEvent.JOB_ERROR:
            self._progress.end(fields["jobid"])
        elif record.levelno >= logging.ERROR:
            self.summary.snakemake_errors.append(self.format(record))
        if self._log:
            with suppress(OSError):  # A job will report a full disk, and name the file.
                print(self.format(record), file=self._log)

    def _take_our_own(self, message: str, details: dict) -> None:
        if not details.get("quiet"):
            tell("\n".join(map(printable, message.splitlines())))
        self.summary.report_is_current = details.get("report_is_current", self.summary.report_is_current)
        if "tasks" in details:
            self._begin(details["tasks"])

    def _begin(self, tasks: list[ForecastJob]) -> None:
        self.summary.ran_jobs = True
        self._progress = _Progress(tasks)
        with suppress(OSError):  # Only now is it certain that no other run is writing to this file.
            LOG.parent.mkdir(exist_ok=True)
            self._log = LOG.open("w", buffering=1, encoding="utf-8", errors="backslashreplace")
        threading.Thread(target=self._keep_refreshing, args=(self._progress,), daemon=True).start()

    def _keep_refreshing(self, progress: _Progress) -> None:
        while not self._closing.wait(REFRESH_SECONDS):
            assert self.lock, "logging gives every handler one, and holds it during `emit`"
            with self.lock:
                progress.refresh()

    def close(self) -> None:
        self._closing.set()
        if self._progress:
            self._progress.close()
        if self._log:
            with suppress(OSError):
                self._log.close()
        super().close()
