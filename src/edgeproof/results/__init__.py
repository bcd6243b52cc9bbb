"""Typed records of what was measured, and their files.

A result holds measurements and the limits that were in force. Its fields that are marked JUDGED hold verdicts and
sentences. `verdicts.judge` fills those in whenever a result is loaded or returned, and never trusts the stored values.
"""
