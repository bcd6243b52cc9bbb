rule bench:
    input:
        PLAN.outputs_of("bench"),


rule build_native:
    input:
        inputs(PLAN, "native"),
    output:
        pattern("native"),
    log:
        "logs/native/{name}.log",
    localrule: True
    resources:
        host_slots=1,
    shell:
        STEP


rule measure:
    input:
        inputs(PLAN, "bench"),
    output:
        report(pattern("bench"), category="Benchmarks", subcategory="bench"),
    log:
        "logs/bench/{name}.log",
    localrule: True
    resources:
        **timing_resources(PLAN, "bench"),
    shell:
        STEP


rule recommend:
    input:
        inputs(PLAN, "recommend"),
    output:
        report(pattern("recommend"), category="Benchmarks", subcategory="recommend"),
    log:
        "logs/recommend/{name}.log",
    localrule: True
    resources:
        **timing_resources(PLAN, "recommend"),
    shell:
        STEP


rule import_results:
    input:
        inputs(PLAN, "import"),
    output:
        report(pattern("import"), category="Benchmarks", subcategory="import"),
    log:
        "logs/import/{name}.log",
    resources:
        host_slots=1,
    shell:
        STEP
