rule models:
    """Every GGUF that the study uses."""
    input:
        PLAN.outputs_of("models"),


rule model:
    """Fetch a GGUF, convert safetensors to one, or quantize one."""
    input:
        gguf=reads(PLAN, "model", "source"),
    output:
        pattern("model"),
    log:
        "logs/model/{name}.log",
    resources:
        host_slots=1,
    shell:
        STEP
