"""What differs between stores: how a URL names a client and a path, and how a file is written."""

import errno
import time
from collections.abc import Iterable
from contextlib import suppress

import fsspec
from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from pipeline.errors import UserError
from pipeline.storage.failures import is_outage

S3, GCS, AZURE = ("s3", "s3a"), ("gs", "gcs"), ("az", "abfs", "abfss")
OUTPUT_SCHEMES = S3 + GCS + AZURE
PART_BYTES = 32 << 20

_EXTRAS = dict.fromkeys(GCS, "gcs") | dict.fromkeys(AZURE, "azure")


def split(url: str) -> tuple[str, str]:
    """The scheme, and the host with any user and port."""
    scheme, _, rest = url.partition("://")
    return scheme, rest.partition("/")[0]


def client(url: str) -> AbstractFileSystem:
    """The client of the host or account that the URL names."""
    scheme, authority = split(url)
    try:
        kind = fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        cause = str(error)
        if extra := _EXTRAS.get(scheme):
            cause = f"this store needs the extra mdctr[{extra}]. Install it, on every node."
        raise UserError(f"{url}: {cause}") from None
    try:
        # Not `url_to_fs`, which reads `::` in a file's name as a chain of stores.
        options = kind._get_kwargs_from_urls(f"{scheme}://{authority}")
        if scheme not in ("sftp", "ssh"):  # these keep no listings, and reject the option
            # Other processes write here too, so a remembered listing would go stale.
            options["use_listings_cache"] = False
        return _azure_client(url, kind, options) if scheme in AZURE else kind(**options)
    except (ImportError, OSError, TypeError, ValueError) as error:
        if isinstance(error, UserError) or is_outage(error):
            raise
        raise UserError(f"{url}: the store's client cannot start ({error}).") from None


def _azure_client(url: str, kind: type, options: dict[str, object]) -> AbstractFileSystem:
    _, at, host = split(url)[1].partition("@")
    if at and "account_name" not in options:  # adlfs knows only the public cloud's hosts
        options["account_name"] = host.partition(".")[0]
        if "." in host:
            options["account_host"] = host.replace(".dfs.", ".blob.")
    try:
        fs = kind(**options)
    except ValueError:
        raise UserError(
            f"{url}: there is no Azure account to use. Write it as "
            "abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/FOLDER, or check "
            "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_CONNECTION_STRING."
        ) from None
    # adlfs prefers a connection string to the account that it is given.
    named, used = options.get("account_name"), fs.service_client.account_name
    if named and fs.connection_string and named != used:
        raise UserError(
            f'{url}: AZURE_STORAGE_CONNECTION_STRING is for the account "{used}", and not for '
            "this one. Change it, or give credentials in another way."
        )
    return fs


def url_of(path: str, known_url: str, known_path: str) -> str:
    """The URL of a path that a listing gave, spelled like another URL of the same store."""
    scheme, authority = split(known_url)
    if scheme in AZURE and "@" in authority:
        container, _, blob = path.partition("/")
        return f"{scheme}://{container}@{authority.partition('@')[2]}/{blob}"
    if known_url.endswith(known_path):
        return known_url.removesuffix(known_path) + path
    return f"{scheme}://{authority}/{path.lstrip('/').removeprefix(f'{authority}/')}"


def upload(
    fs: AbstractFileSystem, path: str, chunks: Iterable[bytes | memoryview], size: int
) -> None:
    """Writes an object that appears whole or not at all."""
    if size <= PART_BYTES:
        fs.pipe_file(path, b"".join(chunks))
        return
    part = max(PART_BYTES, size // 9_000)  # S3 allows 10,000 parts
    file = fs.open(path, "wb", block_size=part, autocommit=False)
    try:
        for chunk in chunks:
            file.write(chunk)
        file.close()
    except BaseException:
        file.forced = True  # as if flushed: in adlfs the last flush commits, despite `autocommit`
        with suppress(Exception):  # the store may be why
            file.close()
            file.discard()
        raise
    file.commit()


def copy(fs: AbstractFileSystem, source: str, target: str) -> None:
    """Copies within a store, and returns when the source may be deleted."""
    fs.cp_file(source, target)
    if AZURE[0] in fs.protocol:  # adlfs only starts the copy
        blob = fs.service_client.get_blob_client(*target.split("/", 1))
        while (status := sync(fs.loop, blob.get_blob_properties).copy.status) == "pending":
            time.sleep(0.2)
        if status in ("failed", "aborted"):
            raise OSError(errno.EIO, f"the copy has {status}")
