"""The command as people run it, with its own private Ray."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.services import family, wait_until


@pytest.fixture
def without_heavy_imports(tmp_path):
    """An environment in which importing torch or Ray fails."""
    for name in ("torch", "ray"):
        (tmp_path / f"{name}.py").write_text(f"raise ImportError('{name} was imported')")
    return os.environ | {"PYTHONPATH": str(tmp_path)}


def test_help_imports_neither_torch_nor_ray(mdctr, without_heavy_imports):
    done = mdctr("--help", env=without_heavy_imports)
    assert done.returncode == 0
    assert all(name in done.stdout for name in ("demo", "init", "check", "retrain", "rollback"))


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("train.wrokers=2", 'Did you mean "workers"'),
        ("features.numeric=prize", 'Did you mean "price"'),
        ("data.weight=tags", "tags"),
        ("data.train=nowhere", "no files match"),
        ("train.workers=9999", "needs 9,999 workers"),
        ("output=/dev/null/models", "cannot write here"),
    ],
)
@pytest.mark.parametrize("command", ["run", "check"])
def test_a_mistake_is_one_short_message_before_ray_loads(
    mdctr, job_file, without_heavy_imports, command, override, words
):
    done = mdctr(command, job_file, override, "--json", env=without_heavy_imports)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run job.yaml --workers 2", "write train.workers=VALUE"),
        ("demo --batch-size=64", "write train.batch_size=VALUE"),
        ("check job.yaml --model.tower mlp", "write model.tower=VALUE"),
        ("run job.yaml --output models", "write output=VALUE"),
        ("run job.yaml --frsh", "Possible options: --fresh"),
        ("init logs --workers 2", "No such option: --workers\n"),
    ],
)
def test_a_setting_typed_as_an_option_is_shown_as_an_override(
    mdctr, without_heavy_imports, words, said
):
    done = mdctr(*words.split(), env=without_heavy_imports)
    assert done.returncode == 2
    assert said in done.stderr


@pytest.mark.parametrize("module", ["pipeline.py", "pipeline/__init__.py"])
def test_a_user_s_own_pipeline_is_named_and_never_run(tmp_path, module):
    command = [Path(sys.executable).with_name("mdctr"), "--version"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output(command, env=environment).startswith(b"mdctr ")
    (tmp_path / module).parent.mkdir(exist_ok=True)
    (tmp_path / module).write_text("print('it ran')")
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"mdctr: {tmp_path / 'pipeline'}")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("inside", ["output={log}/models", "output={log.parent} name={log.name}"])
def test_a_model_is_never_written_among_its_logs(mdctr, job_file, log, inside):
    before = sorted(log.rglob("*"))
    done = mdctr("run", job_file, *inside.format(log=log).split())
    assert done.returncode == 2
    assert "would go into data.train" in done.stderr
    assert sorted(log.rglob("*")) == before


def test_output_in_rays_copy_of_the_working_directory_is_refused(mdctr, job_file, tmp_path):
    folder = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_0"
    folder.mkdir(parents=True)
    done = mdctr("run", job_file, "output=output", cwd=folder)
    assert (done.returncode, "which it deletes" in done.stderr) == (2, True)


def test_near_misses_get_their_cure(mdctr, job_file):
    assert 'Did you mean "job.yaml"' in mdctr("run", job_file.with_suffix(".yml")).stderr
    assert "is a folder" in mdctr("runs", job_file.parent).stderr
    done = mdctr("check", job_file, env=os.environ | {"RAY_ADDRESS": "http://127.0.0.1:1"})
    assert (done.returncode, "HEAD:6379" in done.stderr) == (2, True)


def test_a_terminal_shows_only_our_own_words(tmp_path):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "pipeline", "demo", "--rows", "20000", "train.epochs=1"],
        cwd=tmp_path,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # until its last user ends
        while chunk := terminal.read(4096):
            shown += chunk
    assert process.wait() == 0
    progress, _, _ = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode()).partition("AUC   ")
    lines = [line for line in progress.splitlines()[:-1] if line.strip()]
    assert any("⠀" < line[0] <= "⣿" for line in lines)  # the spinner
    assert [line for line in lines if line[0] not in "✓!" and not "⠀" < line[0] <= "⣿"] == []


@pytest.mark.slow
def test_a_users_modules_and_an_unread_standard_error_do_not_disturb_a_run(tmp_path):
    for name in ("profile", "torchrec", "pipeline"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    command = [Path(sys.executable).with_name("mdctr"), "demo", "--rows=10000", "train.epochs=1"]
    with tempfile.TemporaryDirectory(prefix="é", dir="/tmp") as short:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environment = os.environ | {"TMPDIR": short}
        with subprocess.Popen(command, cwd=tmp_path, env=environment, **streams) as process:
            process.stderr.close()
            assert b"report.html" in process.stdout.read()
        assert (process.returncode, list(Path(short).glob("mdctr-*"))) == (0, [])


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_being_told_to_stop_is_as_clean_as_ctrl_c(tmp_path, stop):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        process = subprocess.Popen(
            [sys.executable, "-m", "pipeline", "demo", "--rows=10000"],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": short},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),  # a runner may ignore it
        )
        assert any(line.startswith("✓ start") for line in process.stderr)
        process.send_signal(stop)
        said = process.communicate(timeout=120)[1]
        assert (process.returncode, "Stopped." in said) == (130, True)
        assert not list(Path(short).glob("mdctr-*"))


def test_a_result_that_cannot_be_written_is_one_message(log):
    command = [sys.executable, "-m", "pipeline", "init", log, "--label", "click"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    said = "mdctr: The result could not be printed: No space left on device."
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, said)


def test_a_bad_label_that_no_footer_shows_is_named_from_inside_ray(mdctr, tmp_path):
    rows = pa.table({"click": [0, 1, 2, 1] * 50, "ad": range(200)})
    pq.write_table(rows, tmp_path / "log.parquet", write_statistics=False)
    (tmp_path / "job.yaml").write_text(
        "{name: a, data: {train: log.parquet, label: click}, features: {categorical: ad}}"
    )
    done = mdctr("run", "job.yaml", cwd=tmp_path)
    assert done.returncode == 2
    assert 'log.parquet: column "click" holds 2 in 50 rows' in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_demo_listens_on_loopback_stops_cleanly_and_goes_on(mdctr, tmp_path):
    arguments = ["demo", "--rows", "60000", "train.workers=2", "train.epochs=2", "--json"]
    process = subprocess.Popen(
        [sys.executable, "-m", "pipeline", *arguments, "train.checkpoint_steps=10"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a runner may ignore it
    )
    wait_until(lambda: list(tmp_path.glob("output/demo/runs/*/checkpoints/*/worker-1.json")))
    started, addresses = family(process.pid), set()
    for member in started:
        with suppress(psutil.Error):
            listening = [c for c in member.net_connections("tcp") if c.status == "LISTEN"]
            addresses |= {ip_address(one.laddr.ip.removeprefix("::ffff:")) for one in listening}
    os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C does
    said = process.communicate(timeout=120)[1]
    assert addresses and all(address.is_loopback for address in addresses)
    assert (process.returncode, said.splitlines()[-1]) == (
        130,
        "Stopped. The same command goes on from here.",
    )

    def is_gone(member):
        with suppress(psutil.NoSuchProcess):
            return member.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(is_gone, started)), seconds=20)

    (tmp_path / "tmp").mkdir()
    done = mdctr(*arguments, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path / "tmp")})
    assert not list(tmp_path.glob("tmp/mdctr-*"))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["test"]["rows"] == 6_000
    assert "Training goes on from step" in done.stderr
    assert "synthetic" in done.stderr
    assert all(line[0] in "✓! " for line in done.stderr.splitlines())


@pytest.mark.parametrize("words", ["run job.yaml {}", "{}", "run job.yaml --{}", "runs {}"])
def test_a_secret_in_any_argument_is_not_printed(mdctr, words):
    done = mdctr(*words.format("https://host/log?X-Amz-Signature=SECRET").split())
    assert (done.returncode, "SECRET" in done.stdout + done.stderr) == (2, False)
