"""The public Python API, which the command line calls too. `edgeproof` exports these names."""
