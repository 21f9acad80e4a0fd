"""The entries of the disk cache."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from neoljax.base import cache_directory
from neoljax.base.cache_directory import get_cache_directory, read_entry, write_entry


@pytest.fixture(autouse=True)
def directory(monkeypatch, tmp_path):
    monkeypatch.setenv("NEOLJAX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_entry_round_trips_with_private_permissions(directory):
    assert read_entry("name") is None
    write_entry("name", b"data")
    assert read_entry("name") == b"data"
    assert [path.stat().st_mode & 0o077 for path in (directory, *directory.iterdir())] == [0, 0]


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: b""])
def test_damaged_entry_is_missing_until_rewritten(directory, damage):
    write_entry("name", b"data")
    (path,) = directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert read_entry("name") is None
    write_entry("name", b"data")
    assert read_entry("name") == b"data"


def test_entry_of_another_user_is_ignored(monkeypatch):
    write_entry("name", b"data")
    user_id = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: user_id + 1)
    assert read_entry("name") is None


def test_unwritable_directory_raises_no_error(directory):
    directory.write_text("a file, not a directory")
    write_entry("name", b"data")
    assert read_entry("name") is None


def test_failed_write_leaves_no_file(directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", raise_disk_full)
    write_entry("name", b"data")
    assert list(directory.iterdir()) == []


def test_eviction_deletes_least_recently_used_entry_and_no_other_file(directory, monkeypatch):
    monkeypatch.setattr(cache_directory, "MAX_CACHE_BYTES", 2500)
    for index, name in enumerate("ab"):
        write_entry(name, bytes(1000))
        os.utime(next(directory.glob(f"{name}.*")), (index, index))
    (directory / "notes.txt").write_bytes(bytes(5000))
    read_entry("a")
    cache_directory._evict_entries.cache_clear()  # as in a new process
    write_entry("c", bytes(1000))
    assert sorted(path.stem for path in directory.iterdir()) == ["a", "c", "notes"]


def test_only_first_write_scans_directory(monkeypatch):
    write_entry("a", b"data")
    monkeypatch.setattr(os, "scandir", lambda _: pytest.fail("scanned again"))
    write_entry("b", b"data")
    assert read_entry("b") == b"data"


def test_concurrent_writers_never_expose_a_partial_entry():
    values = [bytes([index]) * 100_000 for index in range(16)]

    def write_and_read(value):
        write_entry("name", value)
        return read_entry("name")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, values)) <= set(values)


def test_variables_move_or_disable_the_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "jax"))
    assert get_cache_directory() == tmp_path / "cache"
    monkeypatch.setenv("NEOLJAX_CACHE_DIR", "")
    assert get_cache_directory() is None
    monkeypatch.delenv("NEOLJAX_CACHE_DIR")
    assert get_cache_directory() == tmp_path / "jax" / "neoljax"
