rule models:
    """Every GGUF that the study uses."""
    input:
        PLAN.outputs_of("models"),


rule model:
    """Download a GGUF, convert safetensors to one, or quantize one."""
    input:
        gguf=planned.made("source"),
    output:
        "data/models/{name}",
    log:
        "logs/model/{name}.log",
    threads: 1
    resources:
        host_slots=1,
    params:
        source=planned.argument("source"),
        options=planned.options(besides="source output"),
    shell:
        "edgeproof convert {params.source:q} {params.options:q} -o {output:q} 2> {log:q}"
