"""Failures that are reported as one message, with no traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# Each URL of a chain such as `zip://a::s3://b`. `pathlib` leaves one slash of the two.
_URLS = re.compile(r"(?:(?<![a-z0-9])(?=[a-z0-9]+://)|^)(?=([a-z0-9]+)://?(.*))", re.I | re.S)
_SECRET_PARAMETER = re.compile(
    r"[?&](x-amz-|x-goog-|sig=|\w*(signature|token)=)|\b(AccountKey|SharedAccessSignature)=", re.I
)
# Before the @, these have a container, a bucket or a user's name. In others it may be a token.
_NAME_BEFORE_HOST = {
    *("az", "abfs", "abfss", "wasb", "wasbs", "oci"),
    *("hdfs", "webhdfs", "ftp", "sftp", "ssh", "smb"),
}


class RunError(Exception):
    """The run cannot go on, and trying again at once would not help."""

    exit_status = 1


class UserError(RunError, ValueError):
    """The job file or the data is at fault. The message names the place, the cause and the cure."""

    exit_status = 2


def without_password(place: str) -> str:
    """Locations are printed and saved, so one that may hold a secret is refused, and not quoted."""
    cure = "give credentials in the environment instead"
    urls = [(scheme.lower(), rest) for scheme, rest in _URLS.findall(place)]
    if any(_has_login(*url) for url in urls):
        raise UserError(f"a URL holds a password or a token before an @; {cure}")
    if any(_has_query(*url) for url in urls) or _SECRET_PARAMETER.search(place):
        raise UserError(f"a URL holds parameters, such as a signature; remove them, and {cure}")
    return place


def _has_query(scheme: str, rest: str) -> bool:
    """Except on the web, a ? is also a wildcard, and a # can be part of a name."""
    return bool(re.search(r"[?#]" if scheme in ("http", "https") else r"\?[^/]*=", rest))


def _has_login(scheme: str, rest: str) -> bool:
    authority = rest.partition("/")[0]
    if "@" in authority:
        return scheme not in _NAME_BEFORE_HOST or ":" in authority.rpartition("@")[0]
    # A password may hold a slash, and begin like a port. Hadoop has homes such as /user/me@REALM.
    is_hadoop = scheme in ("hdfs", "webhdfs") and re.fullmatch(r"[^:]*:\d+", authority)
    return ":" in authority and "@" in rest and not is_hadoop


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name; or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    near = get_close_matches(name.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[near[0]]}"?' if near else ""
