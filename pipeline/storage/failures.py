"""Tells an outage from a refusal, whichever store's client reports it, and retries the outage."""

import errno
from collections.abc import Callable

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from pipeline.errors import RunError, UserError

OUTAGE_SECONDS = 90


# Matched by name, because each store's client library is imported only when it is used.
_CREDENTIAL_ERRORS = {
    "PermissionError",
    *("NoCredentialsError", "PartialCredentialsError"),  # S3
    *("RefreshError", "NonRetryableError"),  # GCS, for a token that cannot be renewed
    "ClientAuthenticationError",  # Azure
}
_NETWORK_ERRORS = {
    *("ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError"),
    "HTTPClientError",  # S3
    "TransportError",  # GCS
    *("ServiceRequestError", "ServiceResponseError", "IncompleteReadError"),  # Azure
}
_STATUS_ATTRIBUTES = {
    "HttpError": "code",  # GCS
    "GoogleAPICallError": "code",
    "HttpResponseError": "status_code",  # Azure
    "ClientResponseError": "status",  # HTTP
}
_OUTAGE_STATUSES = {408, 429, 500, 502, 503, 504}
_OUTAGE_ERRNOS = {errno.EIO, errno.EBUSY, errno.ECOMM, getattr(errno, "EREMOTEIO", errno.EIO)}


class StorageError(RunError):
    """The store stayed unreachable, or the disk is full."""


def with_retries[T](place: object, action: Callable[[], T]) -> T:
    """Runs a repeatable storage action through a short outage, and explains a lasting failure."""
    retrying = Retrying(
        retry=retry_if_exception(is_outage),
        stop=stop_after_delay(OUTAGE_SECONDS),
        wait=wait_exponential(0.25, max=5),
        reraise=True,
    )
    try:
        return retrying(action)
    except Exception as error:
        # The client's own message is left out: some stores quote the access key in it.
        if is_refusal(error):
            cure = "Check the credentials, and that they may read and write here."
            if "://" not in str(place):
                cure = "Check its permissions, or choose another place."
            raise UserError(f"{place}: access was refused. {cure}") from None
        if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
            cure = "Free some space and give the same command again."
            raise StorageError(f"{place}: the disk is full. {cure}") from None
        if is_outage(error):
            cause = _status(error) or type(_unwrapped(error)).__name__
            raise StorageError(
                f"{place}: the store has failed for {OUTAGE_SECONDS} s ({cause}). "
                "Check its endpoint, and give the same command again when it is back."
            ) from None
        if "ParamValidationError" in _kinds(error) or _azure_code(error) == "InvalidResourceName":
            raise UserError(f"{place}: no bucket can have this name. Check the URL.") from None
        raise


def is_outage(error: BaseException) -> bool:
    return (
        bool(_kinds(error) & _NETWORK_ERRORS)
        or _status(error) in _OUTAGE_STATUSES
        or getattr(error, "errno", 0) in _OUTAGE_ERRNOS
        # When two processes upload one blob, the first to finish discards the other's blocks.
        or _azure_code(error) == "InvalidBlockList"
    )


def is_refusal(error: BaseException) -> bool:
    return (
        bool(_kinds(error) & _CREDENTIAL_ERRORS)
        or _status(error) in (401, 403)
        or getattr(error, "errno", 0) == errno.EROFS
        or (type(error) is OSError and str(error).startswith("Forbidden"))  # gcsfs's 403
    )


def is_missing(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError) or _status(error) == 404


def _unwrapped(error: BaseException) -> BaseException:
    """adlfs wraps whatever stops an upload in a RuntimeError."""
    return (error.__cause__ or error) if type(error) is RuntimeError else error


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(_unwrapped(error)).__mro__}


def _status(error: BaseException) -> int:
    """The HTTP status of the store's answer, or 0."""
    for kind in _kinds(error) & _STATUS_ATTRIBUTES.keys():
        return int(getattr(_unwrapped(error), _STATUS_ATTRIBUTES[kind], None) or 0)
    return 0


def _azure_code(error: BaseException) -> str | None:
    return getattr(_unwrapped(error), "error_code", None)
