rule conformance:
    input:
        PLAN.outputs_of("conformance"),


rule reference:
    input:
        inputs(PLAN, "reference"),
    output:
        pattern("reference"),
    log:
        "logs/reference/{name}.log",
    resources:
        host_slots=1,
    shell:
        STEP


rule check_tokenizer:
    input:
        inputs(PLAN, "check"),
    output:
        report(pattern("check"), category="Conformance", subcategory="check"),
    log:
        "logs/check/{name}.log",
    resources:
        host_slots=1,
    shell:
        STEP


rule audit:
    input:
        inputs(PLAN, "audit"),
    output:
        report(pattern("audit"), category="Conformance", subcategory="audit"),
    log:
        "logs/audit/{name}.log",
    resources:
        host_slots=1,
    shell:
        STEP


rule hunt_shard:
    input:
        inputs(PLAN, "hunt_shard"),
    output:
        pattern("hunt_shard"),
    log:
        "logs/hunt_shard/{name}.log",
    resources:
        host_slots=1,
    shell:
        STEP


rule merge_shards:
    input:
        inputs(PLAN, "hunt"),
    output:
        report(pattern("hunt"), category="Conformance", subcategory="hunt"),
    log:
        "logs/hunt/{name}.log",
    resources:
        host_slots=1,
    shell:
        STEP
