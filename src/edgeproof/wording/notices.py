"""A run's notices as sentences."""

from collections.abc import Iterable

from edgeproof.results.bench import Notice, Run

_WHERE = "{cell.configuration.mode} on {cell.configuration.device}"
_SENTENCES = {
    "crowded": "{amount} threads share {limit} cores here, so those cells do not show the speed of a machine with more cores.",
    "loopback": "rpc-loopback is the CPU behind a socket. It tests that offloading works, and does not show an HTP's speed.",
    "off device": _WHERE
    + " ran mostly on the CPU ({amount:.0%} of the work on the device), so its rate is not the device's.",
    "attention on cpu": _WHERE + " with {cell.configuration.kv} KV ran flash attention on the CPU.",
    "quality": _WHERE
    + " with {cell.configuration.weights} weights and {cell.configuration.kv} KV fails quality: "
    "{cell.quality.reason}.",
    "random tokens": "The text was too short for this depth, or the model has no tokenizer: quality used random tokens.",
    "drift": "Speed drifted by up to {amount:+.0%} during the run. Trust the ratios more than the rates.",
    "busy": "Other programs kept {amount:.1f} cores busy. Close them and measure again.",
    "hot": "The target did not cool to its temperature limit in time, so some replicates were timed while it was hot.",
    "waves": "The configurations took turns being loaded, to save memory or to time the CPU with no HTP session open. "
    "That makes the intervals wider.",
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
