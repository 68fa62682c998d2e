import os

import pytest

from pipeline.artifacts.run import fingerprint
from pipeline.data.io.listing import find_files, list_files, would_list
from pipeline.errors import UserError
from pipeline.storage import Location


@pytest.fixture(params=["disk", "store"])
def root(request, tmp_path):
    place = Location.of(tmp_path if request.param == "disk" else f"memory://{tmp_path}")
    yield place
    place.remove()


def create(root, *names):
    for name in names:
        (root / name).write_bytes(b"rows")


def listed(root, *places):
    files = list_files([f"{root}/{place}" for place in places])
    return [file.location.url.removeprefix(f"{root}/") for file in files]


def test_files_come_in_natural_order_and_only_once(root):
    create(root, "a/part-10", "a/part-2", "b/part-1")
    assert listed(root, "b", "a/", "*/part-2", "b/part-1") == ["b/part-1", "a/part-2", "a/part-10"]


@pytest.mark.parametrize("place", ["", "*", "**", "**/*", "*/part*"])
def test_a_writers_clutter_is_skipped(root, place):
    clutter = ["_SUCCESS", "_metadata", ".part-0.crc", "part-0.crc", "_temporary/0/part-1"]
    create(root, "_day=1/part-0", "_temporary/part-0", *(f"_day=1/{name}" for name in clutter))
    (root / "_day=1/000001_0").write_bytes(b"")
    assert listed(root, place) == ["_day=1/part-0"]


def test_a_hidden_folder_that_is_named_is_read(root):
    create(root, ".cache/_logs/part-0")
    for place in (".cache/_logs", ".cache/_logs/*", ".c*/_logs/part-?"):
        assert listed(root, place) == [".cache/_logs/part-0"]


def test_partitions_come_from_the_whole_path(root):
    folder = "my logs/site=a%2Fb [x]=y/city=__HIVE_DEFAULT_PARTITION__"
    create(root, f"{folder}/k=v.parquet")
    (file,) = list_files([f"{root}/{folder}"])
    assert file.partitions == {"site": "a/b [x]=y", "city": None}


@pytest.mark.parametrize("place", ["absent", "*.parquet", "only-clutter"])
def test_no_matching_files(root, place):
    create(root, "only-clutter/_SUCCESS")
    with pytest.raises(UserError, match="no files match"):
        listed(root, place)


def test_a_rewritten_file_has_another_version(tmp_path):
    (tmp_path / "part").write_bytes(b"rows")
    os.utime(tmp_path / "part", ns=(1, 1))
    before = list_files([str(tmp_path)])
    assert list_files([str(tmp_path)]) == before
    (tmp_path / "part").write_bytes(b"ROWS")
    assert list_files([str(tmp_path)])[0].version != before[0].version


def test_the_fingerprint_follows_the_content_and_not_the_mode(tmp_path):
    def rewritten(content):
        (tmp_path / "part").write_bytes(content)
        os.utime(tmp_path / "part", ns=(1, 1))
        return fingerprint(None, list_files([str(tmp_path)]))

    content = bytearray(3 << 20)
    before, files = rewritten(content), list_files([str(tmp_path)])
    (tmp_path / "part").chmod(0o660)
    assert list_files([str(tmp_path)]) == files
    assert fingerprint(None, files) == before == rewritten(content)
    assert files[0].version == "1"  # as earlier releases' lineage has it
    content[1_234_567] = 1
    assert rewritten(content) != before


def test_a_file_that_goes_before_its_checksum_is_named(tmp_path):
    (tmp_path / "part").write_bytes(b"rows")
    files = list_files([str(tmp_path)])
    (tmp_path / "part").unlink()
    with pytest.raises(UserError, match="part: the file has gone"):
        fingerprint(None, files)


def test_links_are_followed_once(tmp_path):
    root = Location.of(tmp_path)
    create(root, "archive/part-0")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/date=1").symlink_to(tmp_path / "archive")
    (tmp_path / "logs/loop").symlink_to(tmp_path / "logs")
    assert listed(root, "logs", "archive") == ["logs/date=1/part-0"]


@pytest.mark.parametrize("place", ["logs", "logs/*", "logs/**", "logs/*.parquet", "logs/a", "l*"])
@pytest.mark.parametrize("folder", ["logs/m", "logs/_m", "logs/_v=1", "logs/.m/n", "logs2", "out"])
def test_what_would_be_listed_is_listed_once_it_is_written(tmp_path, place, folder):
    file = Location.of(tmp_path / folder / "registry" / "1.json")
    foreseen = would_list(str(tmp_path / place), file)
    file.write_bytes(b"{}")
    assert foreseen == (file in [found.location for found in find_files(str(tmp_path / place))])
