"""One file for each job: its spec, its version and its public function.

A *spec* holds everything that a job is asked to do, and its `run` method does it. There are three ways in, and they
all build that spec and call that method:

- the public function, such as `edgeproof.check`, from its arguments;
- the command, such as `edgeproof check`, from its options, which have the same names;
- a study, whose planner builds the spec from params.yaml. Its Snakemake rule then runs the command.

Heavy libraries are imported inside `run`, so that planning a study is quick and the light install works.
"""
