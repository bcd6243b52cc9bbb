"""Running a command in a process that has imported edgeproof already, for tests that run very many."""

import multiprocessing
import os
import sys
from tempfile import NamedTemporaryFile

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["edgeproof.pipeline.judging", "edgeproof.report.render", "dvc.repo"])


def _main(arguments, cwd, environment, output):
    from edgeproof.cli import main

    os.chdir(cwd)
    os.environ.update(environment)
    with open(output, "w") as stream:
        for descriptor in (1, 2):
            os.dup2(stream.fileno(), descriptor)
    sys.argv = ["edgeproof", *arguments]
    main()


def forked(*arguments, cwd):
    """The exit status, and all that it printed."""
    with NamedTemporaryFile("r", encoding="utf-8") as output:
        process = _CONTEXT.Process(
            target=_main, args=(list(map(str, arguments)), cwd, dict(os.environ), output.name)
        )
        process.start()
        process.join()
        shown = output.read()
    assert "Traceback" not in shown, shown
    return process.exitcode, shown
