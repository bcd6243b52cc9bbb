"""A run's notices as sentences."""

from collections.abc import Iterable

from edgeproof.results.bench import Notice, Run

_WHERE = "{cell.configuration.mode} on {cell.configuration.device}"
_SENTENCES = {
    "crowded": "{amount} threads share {limit} cores here, so those cells say nothing about a machine with more.",
    "loopback": "rpc-loopback is the CPU behind a socket. It checks the mechanism and says nothing about HTP's speed.",
    "off device": _WHERE
    + " ran mostly on the CPU ({amount:.0%} of the work on the device) and does not count for it.",
    "attention on cpu": _WHERE + " with {cell.configuration.kv} KV ran flash attention on the CPU.",
    "quality": _WHERE
    + " with {cell.configuration.weights} weights and {cell.configuration.kv} KV fails quality: "
    "{cell.quality.reason}.",
    "random tokens": "The text was too short for this depth, or the model has no tokenizer: quality used random tokens.",
    "drift": "Speed drifted by up to {amount:+.0%} during the run. Trust the ratios more than the rates.",
    "busy": "Other programs kept {amount:.1f} cores busy. Close them and measure again.",
    "hot": "The target did not cool to its temperature limit in time, so some rounds ran hot.",
    "waves": "The configurations took turns, for want of memory or to time the CPU with no HTP session open; "
    "intervals are wider.",
    "imprecise": "Time ran out before ±{limit:.0%} was reached in {amount} of {groups} groups. "
    "Allow more seconds for narrower intervals.",
}


def sentences(notices: Iterable[Notice], run: Run) -> list[str]:
    """Notices that read the same give one sentence."""
    cells = {cell.id: cell for cell in run.measured}

    def sentence(notice: Notice) -> str:
        cell = cells.get(notice.cell or "")
        return _SENTENCES[notice.kind].format(
            cell=cell, amount=notice.amount, limit=notice.limit, groups=len(run.groups)
        )

    return list(dict.fromkeys(map(sentence, notices)))


def warnings(run: Run) -> list[str]:
    return run.warnings
