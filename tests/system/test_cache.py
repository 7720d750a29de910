import os
import shutil
import time
from types import SimpleNamespace

import pytest

from fast_tts._system import cache

pytestmark = pytest.mark.usefixtures("empty_cache")
DAY = 86_400


def entry(subject="a", version="1", kind="checks", suffix="json"):
    return cache.path_of(kind, subject, version, suffix)


def names(folder):
    return {path.name for path in folder.rglob("*") if path.is_file()}


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.parametrize("value", [None, False, 0.25, "é", [1, {"a": 2}]])
def test_a_value_is_computed_once(value):
    assert [cache.remember(entry(), compute) for compute in (lambda: value, lambda: 1 / 0)] == [value] * 2


def test_a_value_that_is_not_kept_is_computed_again():
    assert [cache.remember(entry(), lambda n=n: n, keeps=lambda n: n == 2) for n in (1, 2, 3)] == [1, 2, 2]


def test_no_cut_or_changed_byte_gives_a_wrong_value():
    cache.write(entry(), [0.25, True])
    whole = entry().read_bytes()
    cut = [whole[:length] for length in range(len(whole))]
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for content in (*cut, *changed, b"[]", b"null", b"\xff\xfe", b"[" * 100_000):
        entry().write_bytes(content)
        assert cache.remember(entry(), lambda: "again") == "again"


def test_a_cache_that_cannot_be_written_costs_only_time(empty_cache):
    empty_cache.touch()  # Even root cannot make a folder inside a file.
    with cache.locked(entry(suffix="lock"), lambda: False):
        assert [cache.remember(entry(), lambda n=n: n) for n in (1, 2)] == [1, 2]


def test_a_disk_that_fills_keeps_no_part_of_a_file(empty_cache):
    def pieces():
        yield b"start"
        raise OSError(28, "No space left on device")

    assert (cache.write_bytes(entry(), pieces(), 9), names(empty_cache)) == (False, set())


def test_a_large_file_leaves_the_last_of_a_disk_free(empty_cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2.2e9))
    assert [cache.write_bytes(entry(str(size)), [b"x"], size) for size in (10**8, 10**9)] == [True, False]


def test_storing_removes_other_versions_unused_files_and_abandoned_parts_but_nothing_foreign(empty_cache):
    for subject in ("a", "old", "old but read", "other"):
        cache.write(entry(subject), 1)
    for name in ("abandoned.partial", "running.partial", "../notes.txt"):
        (entry().parent / name).touch()
    for path in (entry("old"), entry("old but read"), empty_cache / "notes.txt"):
        age(path, 61 * DAY)
    age(entry().with_name("abandoned.partial"), DAY)
    cache.read(entry("old but read"))
    cache.write(entry("a", "2"), 1)
    assert names(empty_cache) == {
        "a.2.json",
        "old but read.1.json",
        "other.1.json",
        "running.partial",
        "notes.txt",
    }


def test_past_its_size_the_cache_drops_the_large_files_that_were_used_longest_ago(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "_LARGE_BYTES", 500)
    monkeypatch.setattr(cache, "_MOST_BYTES", 3500)
    cache.write(entry("small"), 1)
    age(entry("small"), 9 * DAY)
    for subject, days in zip("abcd", (1, 3, 2, 0), strict=True):
        cache.write_bytes(path := entry(subject, kind="weights", suffix="bin"), [bytes(1000)], 1000)
        age(path, days * DAY)
    assert names(empty_cache) == {"small.1.json", "a.1.bin", "c.1.bin", "d.1.bin"}
