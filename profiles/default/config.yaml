cores: all
keep-going: true
# Names hold content keys, so an output that exists is current.
rerun-triggers: [mtime]
# Outputs are renamed into place, so one that exists is whole, even after kill -9.
ignore-incomplete: true
# Snakemake's lock outlives a killed run. The study holds a kernel lock instead.
nolock: true
scheduler: greedy
