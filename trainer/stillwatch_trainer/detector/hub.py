"""Downloads from the Hugging Face hub, with no token."""

import logging
from pathlib import Path

from huggingface_hub import errors, hf_hub_download

from stillwatch.errors import StillwatchError


class HubError(StillwatchError):
    """A download failed. `reason` names the cause, without a remedy."""

    def __init__(self, repository: str, reason: str, remedy: str) -> None:
        super().__init__(f"Cannot download {repository} from the Hugging Face hub: {reason}. {remedy}")
        self.reason = reason


class HubRejectedError(HubError):
    """The hub responded that it does not serve the file."""


class HubNotFoundError(HubRejectedError):
    """The hub has no such public repository, revision or file."""


def download_file(repository: str, filename: str, revision: str | None) -> Path:
    """Download `filename` of a public model, and return its path in the hub's cache."""
    # The client warns of each retry, and of a missing token that public models do not need.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    remedy = f"Download its {filename} elsewhere, and give the local path."
    try:
        # The hub responds 401 to an expired saved token, even for a public model.
        return Path(hf_hub_download(repository, filename, revision=revision, token=False))
    except (
        errors.HFValidationError,
        errors.RepositoryNotFoundError,
        errors.RevisionNotFoundError,
        errors.RemoteEntryNotFoundError,
    ):
        raise HubNotFoundError(repository, f"it has no public {filename}", remedy) from None
    except Exception as error:  # The client propagates the errors of whichever HTTP library it uses.
        if isinstance(error, OSError) and error.errno:
            raise  # A failure of the cache's disk, which names its own cause.
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
        if not isinstance(cause, errors.HfHubHTTPError):
            reason = str(cause).partition("\n")[0].rstrip(".") or type(cause).__name__
            raise HubError(repository, reason, "Check the network, the proxy and HF_ENDPOINT.") from None
        status = cause.response.status_code
        reason = f"it responded with HTTP {status} {cause.response.reason_phrase}"
        if status in (401, 403, 404):
            raise HubRejectedError(repository, reason, remedy) from None
        raise HubError(repository, reason, "Try again later.") from None
