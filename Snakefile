from edgeproof.pipeline.workflow import open_plan

# The jobs that params.yaml asks for. Each output's name holds a key of everything that shapes it.
PLAN = open_plan(workflow.is_main_process)


include: "workflow/rules/common.smk"
include: "workflow/rules/models.smk"
include: "workflow/rules/conformance.smk"
include: "workflow/rules/bench.smk"
include: "workflow/rules/report.smk"


rule all:
    default_target: True
    input:
        "reports/index.html",
        [] if report_is_current(PLAN) else RENDERED,
