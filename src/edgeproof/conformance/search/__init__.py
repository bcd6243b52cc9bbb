"""Looking for inputs on which a candidate and the reference disagree.

A *generator* is a named stream of inputs with a weight (`generators.py`). Its inputs come from Unicode
(`unicode_inputs.py`), from the tokenizer's own files (`tokenizer_inputs.py`), or from a corpus. Short inputs are joined
into one text, a *pack*, to save requests. Packs are sent in *batches*, and `schedule.py` puts ordinary text first
and interleaves the other generators' batches by weight. `searcher.py` asks both tokenizers and keeps the
disagreements. `coverage.py` counts what was tried, and `plan.py` what was not.

The order of the batches depends on the seed alone, never on the clock. So a hunt can be repeated, and shard i of n can
take every nth batch.
"""
