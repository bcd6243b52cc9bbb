"""Turning params.yaml into content-keyed jobs, and running one job."""
