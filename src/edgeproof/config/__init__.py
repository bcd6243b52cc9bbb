"""params.yaml: its schema and its loader."""
