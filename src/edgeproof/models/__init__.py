"""Fetching, converting and quantizing models."""
