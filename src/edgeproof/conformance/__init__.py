"""Comparing a tokenizer with its reference."""
