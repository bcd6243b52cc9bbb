import sys

from edgeproof.pipeline.collect import report_is_current
from edgeproof.pipeline.workflow import (
    EDGEPROOF,
    HOST_SLOTS,
    RENDERED,
    inputs,
    leave,
    pattern,
    phones,
    timing_resources,
)

# With `exec` the step is Snakemake's own child, and ends when Snakemake does.
STEP = "exec " + EDGEPROOF + " step {output[0]:q} 2> >(tee {log:q} >&2)"

workflow.register_resource("host_slots", HOST_SLOTS)
for phone in phones(PLAN):
    workflow.register_resource(phone, 1)


onsuccess:
    if report_is_current(PLAN):
        print("The report is reports/index.html", file=sys.stderr)


onerror:
    print(
        "A step failed; its message is above. `edgeproof report` renders what has finished.",
        file=sys.stderr,
    )
    leave(2)
