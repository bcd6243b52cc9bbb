from edgeproof.pipeline.workflow import open_plan

# params.yaml, validated and turned into jobs whose output names hold a key of all that shapes them.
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
