"""The words that a newcomer needs, for the parts that this report has."""

from edgeproof.verdicts.study import Study

_OF_TOKENIZERS = {
    "reference, candidate": "The model's original tokenizer, and the one under test.",
    "hunt": "A search of generated inputs for any on which the two disagree.",
    "cause": "One fault, confirmed by changing a copy of the reference until it answers as the candidate does.",
    "ordinary text": "Built-in everyday sentences in many languages, as against inputs that are made to be hard.",
}
_OF_SPEED = {
    "NPU, HTP": "An NPU is a chip's unit for neural networks. The HTP, or Hexagon Tensor Processor, is Qualcomm's.",
    "prefill, decode": "Reading the prompt in a batch, and writing the reply one token at a time.",
    "KV cache": "What the model keeps of each earlier token. F16 stores it in 16 bits a value, and q8_0 in about 8.",
    "depth": "How many tokens are in the KV cache already.",
    "cell": "One configuration doing one kind of work, such as decode at one depth.",
    "placement": "Where the work really ran. A rate counts for a device only if at least half of the work ran there.",
    "split, handoff": "Prefill on a device and decode on the CPU. The handoff copies the KV cache between them.",
}
_OF_OUR_TIMINGS = {
    "ratio, low, high": "One speed over another, with its 95% interval. Our own cells take turns in one run, so that "
    "drift hits all alike. A verdict uses a wider interval, which allows for the number of comparisons.",
    "KL divergence": "How far the predicted next token's probabilities are from a reference's, in nats. 0 is the same.",
    "perplexity": "How surprised the model is by a text. Lower is better.",
}
_OF_IMPORTS = {
    "imported ratio": "One single run's speed over another's, from the same file. It has no interval."
}


def terms(studies: list[Study]) -> dict[str, str]:
    parts = (
        (_OF_SPEED, any(study.subjects or study.imports or study.preflights for study in studies)),
        (_OF_OUR_TIMINGS, any(study.subjects for study in studies)),
        (_OF_IMPORTS, any(study.imports for study in studies)),
        (_OF_TOKENIZERS, any(study.tokenizers for study in studies)),
    )
    return {term: meaning for words, is_there in parts if is_there for term, meaning in words.items()}
