rule report_is_stale:
    """Asked for whenever the report's fingerprint is not that of the current results."""
    output:
        temp(touch("data/work/report-is-stale")),
    localrule: True


rule render:
    input:
        [job.output for job in PLAN.reported()],
        [] if report_is_current(PLAN) else rules.report_is_stale.output,
    output:
        report("reports/index.html", category="Report"),
    log:
        "logs/report.log",
    localrule: True
    resources:
        host_slots=1,
    shell:
        STEP
