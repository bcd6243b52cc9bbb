rule models:
    input:
        PLAN.outputs_of("models"),


rule model:
    input:
        inputs(PLAN, "model"),
    output:
        pattern("model"),
    log:
        "logs/model/{name}.log",
    resources:
        host_slots=1,
    shell:
        STEP
