"""A message for each way in which a request to the hub can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeproof.errors import EdgeproofError

_CHECK_THE_WAY = "Check HF_ENDPOINT and any proxy."


class Offline(EdgeproofError):
    """What is in the cache may stand in."""


class Busy(Offline):
    """Worth asking again."""


def not_the_hub(repo: str) -> EdgeproofError:
    return EdgeproofError(
        f"The reply about {repo} is not the hub's, and may be a login page. {_CHECK_THE_WAY}"
    )


def _refusal(status: int, repo: str, revision: str, file: str) -> EdgeproofError:
    if status == 404 and file:
        return EdgeproofError(f"{repo} has no file '{file}' at revision {revision}. Check its name.")
    kind = Busy if status == 429 or status >= 500 else EdgeproofError
    return kind(
        f"The hub refused {repo} at revision {revision} (HTTP {status}). Check the name, HF_TOKEN and "
        "any proxy's policy."
    )


def _explain(error: BaseException, repo: str, revision: str, file: str) -> EdgeproofError | None:
    import httpx2
    from huggingface_hub import errors

    match error:
        case EdgeproofError():
            return error
        case errors.LocalEntryNotFoundError() if error.__cause__:
            return _explain(error.__cause__, repo, revision, file)
        case errors.GatedRepoError():
            return EdgeproofError(
                f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, then set HF_TOKEN."
            )
        case errors.RevisionNotFoundError():
            return EdgeproofError(f"{repo} has no revision '{revision}'. Name a commit, branch or tag.")
        case errors.RepositoryNotFoundError():
            return EdgeproofError(
                f"'{repo}' was not found, as a path or as a repository on the hub. Check the name; a private "
                "repository needs HF_TOKEN."
            )
        case errors.HfHubHTTPError():
            return _refusal(error.response.status_code, repo, revision, file)
        case httpx2.TooManyRedirects():
            return EdgeproofError(f"The request for {repo} is redirected in a circle. {_CHECK_THE_WAY}")
        case httpx2.TransportError() | errors.OfflineModeIsEnabled():
            return Offline(
                f"No network connection to the hub, and {Path(repo, file)} is not in the cache ({error}). "
                "Connect once, or name a local file."
            )
        case errors.HFValidationError():
            return EdgeproofError(f"'{repo}' is not a hub id: {error}")
        case errors.FileMetadataError():
            return not_the_hub(repo)
        case ImportError() | ValueError() if "proxy" in str(error).lower():
            return EdgeproofError(f"The proxy in the environment cannot be used: {error}")
        case OSError(errno=None):
            return Offline(f"The download of {Path(repo, file)} stopped early. Run again. ({error})")
    return None


@contextmanager
def explained(repo: str, revision: str, file: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if message := _explain(error, repo, revision, file):
            raise message from None
        raise
