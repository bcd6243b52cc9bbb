"""Prove a tokenizer identical, and choose the configuration to ship on a device."""
