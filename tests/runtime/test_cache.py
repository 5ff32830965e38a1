import errno
import os
import stat
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from sparsec import cache, resources
from sparsec.errors import ToolchainError
from support.processes import output_of
from support.systems import needs_modes

DAMAGE = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[:-1],
    "flipped": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "extended": lambda content: content + b"\0",
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def unconfigured(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("other systems keep caches elsewhere than in ~/.cache")
    monkeypatch.delenv("SPARSEC_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))


@pytest.mark.parametrize("key", ["", "../y[i] = A[i,j] * x[j]\n", "\0\udc80é", "long" * 1000], ids=len)
@pytest.mark.parametrize("payload", [b"", b"\0payload"])
def test_any_text_is_a_key(key, payload):
    assert cache.fetch(key) is None
    cache.store(key, payload)
    assert cache.fetch(key) == payload
    assert cache.fetch(key + " ") is None


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", [cache.LIBRARY_SUFFIX, ".bin"])
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(damage, suffix):
    cache.store_library("key", b"machine code")
    (path,) = (entry.path for entry in cache.entries() if entry.path.suffix == suffix)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert cache.fetch_library("key") is None
    cache.store_library("key", b"machine code")
    assert cache.fetch_library("key").read_bytes() == b"machine code"


def test_racing_writers_never_show_a_partial_entry():
    payloads = [bytes([n]) * 100_000 for n in range(4)]

    def write_then_read(payload):
        cache.store("key", payload)
        return cache.fetch("key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_then_read, payloads * 20)) <= set(payloads)


def test_the_size_is_bounded_and_what_is_used_stays(monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 16 * 3 * 5000)
    cache.store("favourite", b"kept")
    for n in range(100):
        for entry in cache.entries():
            os.utime(entry.path, (0, n))
        assert cache.fetch("favourite") == b"kept"
        cache.store(str(n), bytes(4900))
    assert sum(entry.size for entry in cache.entries()) <= cache.SIZE_LIMIT
    assert cache.fetch("99") == bytes(4900)


def test_clear_spares_the_users_own_files(tmp_path):
    cache.store("key", b"payload")
    (tmp_path / "cache/notes.bin").write_text("mine")
    cache.clear()
    assert cache.entries() == []
    assert (tmp_path / "cache/notes.bin").read_text() == "mine"


def test_abandoned_builds_are_removed():
    abandoned = cache.directory() / "build-abandoned"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    with cache.workspace() as first, cache.workspace():
        assert first.is_dir()
    assert list(cache.directory().iterdir()) == []


@needs_modes
def test_the_folder_is_private():
    assert stat.S_IMODE(cache.directory().stat().st_mode) == 0o700


@pytest.mark.parametrize("depth", [".", ".."])
@needs_modes
def test_a_folder_that_others_can_write_to_is_refused(depth):
    (cache.directory() / depth).chmod(0o777)
    with pytest.raises(ToolchainError, match=r"other users.*SPARSEC_CACHE_DIR"):
        cache.fetch("key")


@needs_modes
def test_a_folder_that_a_group_can_write_to_is_refused():
    cache.directory().chmod(0o770)
    with pytest.raises(ToolchainError, match="other users"):
        cache.fetch("key")


@needs_modes
def test_a_folder_of_another_user_is_refused(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(ToolchainError, match=r"your own.*SPARSEC_CACHE_DIR"):
        cache.fetch("key")


def test_the_default_is_in_the_home_folder(unconfigured, tmp_path):
    (tmp_path / "home").mkdir()
    assert cache.directory() == tmp_path / "home/.cache/sparsec"


def test_xdg_cache_home_moves_the_default(unconfigured, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    assert cache.directory() == tmp_path / "caches/sparsec"


def test_a_missing_home_falls_back_to_a_temporary_folder(unconfigured, tmp_path):
    assert cache.directory().parent == tmp_path / "temporary"
    assert not (tmp_path / "home").exists()


def test_a_read_only_home_falls_back_to_a_temporary_folder(unconfigured, tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    # Permission bits would not stop root.
    monkeypatch.setattr(os, "access", lambda path, mode: not path.is_relative_to(tmp_path / "home"))
    assert cache.directory().parent == tmp_path / "temporary"


def test_a_taken_temporary_folder_is_avoided(unconfigured):
    taken = cache.directory()
    taken.chmod(0o777)
    cache.store("key", b"payload")
    assert cache.fetch("key") == b"payload"
    assert list(taken.iterdir()) == []


def test_a_full_disk_names_the_setting_and_leaves_nothing(monkeypatch):
    def fail(*paths):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(ToolchainError, match=r"No space left.*SPARSEC_CACHE_DIR"):
        cache.store("key", b"payload")
    assert [path for path in cache.directory().rglob("*") if path.is_file()] == []


@pytest.mark.skipif(not hasattr(os, "ST_NOEXEC"), reason="the mount flag is Linux's")
def test_a_noexec_mount_names_the_setting(monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_flag=os.ST_NOEXEC))
    with pytest.raises(ToolchainError, match=r"mounted noexec.*SPARSEC_CACHE_DIR"), cache.workspace():
        pass


@pytest.mark.parametrize("name", ["sparsec/plan/order.py", "grammar/format.lark", "csrc_runtime/sort.h"])
def test_the_code_version_follows_the_files(name, tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "PACKAGE", tmp_path / "sparsec")
    path = tmp_path / name
    path.parent.mkdir(parents=True)
    path.write_text("before")
    version = cache.code_version.__wrapped__
    before = version()
    assert version() == before
    path.write_text("and after")
    assert version() != before


def test_a_cached_program_that_calls_a_function_opens_in_a_new_process():
    script = "import numpy as np, sparsec; print(sparsec.evaluate('y[i] = exp(x[i])', x=np.zeros(1)))"
    assert [output_of(script) for _ in range(2)] == ["[1.]"] * 2
