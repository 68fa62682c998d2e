import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pyarrow.fs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import UserError
from pipeline.data.io.listing import list_files
from pipeline.errors import without_password
from pipeline.storage import Location

WITH_SECRETS = [
    "http://SECRET@127.0.0.1:1/logs",
    "HTTPS://SECRET@127.0.0.1:1",
    "s3://SECRET@bucket/logs",
    "s3://SECRET:12/rest@bucket",
    "s3://key:12/SECRET@bucket",
    "ftp://me:21/SECRET@127.0.0.1",
    "hdfs://me:SECRET@127.0.0.1:1/logs",
    "abfss://box:SECRET@account.dfs.core.windows.net/logs",
    "https://127.0.0.1:1/a.parquet?X-Amz-Signature=SECRET",
    "https://127.0.0.1:1/a.parquet?SECRET",
    "https://127.0.0.1:1/a.parquet#key=SECRET",
    "s3://bucket/a.parquet?AWSAccessKeyId=SECRET",
    "gs://bucket/a.parquet?X-Goog-Signature=SECRET",
    "az://box/logs?sv=2024-11-04&sig=SECRET",
    "bucket/a.parquet?X-Amz-Signature=SECRET",
    "zip://a.parquet::https://SECRET@127.0.0.1:1/a.zip",
    "AccountName=me;AccountKey=SECRET",
]


@pytest.mark.parametrize("url", WITH_SECRETS)
def test_a_secret_is_refused_and_not_quoted(url):
    for place in (url, Path(url)) if "::" not in url else (url,):
        with pytest.raises(UserError, match="credentials in the environment") as caught:
            Location.of(place)
        assert "SECRET" not in str(caught.value)


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["s3", "gs", "abfss", "http", "https", "sftp"]),
    st.text("aZ09-_.", max_size=5),
    st.text("aZ09/+=:@?#% \n", max_size=8),
)
def test_any_password_is_refused(scheme, user, password):
    with pytest.raises(UserError):
        without_password(f"{scheme}://{user}:{password}@host/logs")


@pytest.mark.parametrize(
    "url",
    [
        "abfss://box@account.dfs.core.windows.net/logs/at=10:00/to=a@b",
        "hdfs://me@namenode:8020/logs",
        "hdfs://namenode:8020/user/me@REALM/logs",
        "s3://bucket/logs/date=2026-01-0?/hour=1?/part-?.parquet",
        "s3://bucket/logs/at=10:00/to=a@b/campaign=a&b#1",
        "http://host:8080/logs/a.parquet",
        "/logs/me:you@home/a?b=c",
    ],
)
def test_names_and_wildcards_are_no_secrets(url):
    assert str(Location.of(url)) == url


@pytest.mark.parametrize(
    "arguments",
    [
        "check {url}",
        "check {job} output={url}",
        "check {job} data.test={url}",
        "init {url} --label click",
        "predict {url} logs --output scores",
    ],
)
def test_commands_refuse_a_secret(mdctr, tmp_path, arguments):
    job = tmp_path / "job.yaml"
    job.write_text("{name: a, data: {train: logs, label: click}, features: {numeric: [x]}}")
    done = mdctr(*arguments.format(job=job, url="s3://SECRET:12/rest@bucket").split())
    assert done.returncode == 2
    assert "holds a password" in done.stderr
    assert "SECRET" not in done.stdout + done.stderr


def test_hdfs_gets_the_name_node_of_the_url(tmp_path, monkeypatch):
    connect = Mock(return_value=pyarrow.fs.LocalFileSystem())  # the real one needs Java
    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", connect)
    (tmp_path / "part").write_bytes(b"rows")
    folder = f"hdfs://me@namenode:8020{tmp_path}"
    for place in (folder, f"{folder}/p*"):
        assert [str(file) for file in list_files([place])] == [f"{folder}/part"]
    assert connect.call_args.kwargs.items() >= {
        ("host", "namenode"),
        ("port", 8020),
        ("user", "me"),
    }


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("az://box/logs", "usual.blob.core.windows.net"),
        ("abfss://box@one.dfs.core.windows.net/logs", "one.blob.core.windows.net"),
        ("abfs://box@two/logs", "two.blob.core.windows.net"),
        ("abfss://box@three.dfs.core.usgovcloudapi.net/logs", "three.blob.core.usgovcloudapi.net"),
    ],
)
def test_azure_gets_the_account_of_the_url(monkeypatch, url, host):
    adlfs = pytest.importorskip("adlfs")
    monkeypatch.setattr(adlfs.AzureBlobFileSystem, "cachable", False)
    monkeypatch.setattr(adlfs.AzureBlobFileSystem, "_cache", {})
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "usual")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "bWFkZS11cA==")
    place = Location.of(url)  # no request is made
    assert (place.fs.service_client.primary_hostname, place.path) == (host, "box/logs")
    assert place.listed("box/logs/part") == place / "part"


@pytest.mark.slow
def test_a_connection_string_for_another_account_is_refused(azure):
    with pytest.raises(UserError, match='is for the account "mdctr"'):
        Location.of(azure.bucket.replace("mdctr", "other")).children()


@pytest.mark.parametrize(("url", "extra"), [("gs://b/j", "gcs"), ("abfss://b@a/j", "azure")])
def test_a_missing_extra_is_named(url, extra):
    code = "import sys; sys.modules.update(gcsfs=None, adlfs=None); import pipeline.__main__"
    done = subprocess.run(
        [sys.executable, "-c", code, "check", url], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert f"needs the extra mdctr[{extra}]" in done.stderr
