"""Measuring speed, placement and output quality."""
