import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from pygraphnlp.tasks.writing import check_outputs, write_output


@contextmanager
def files_limited_to(size):
    """Longer writes fail part of the way, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "out.jsonl").write_text("old")
    return path


def test_a_failed_write_keeps_the_old_file(old):
    with files_limited_to(10), pytest.raises(OSError, match=r"cannot write .*out\.jsonl"):
        write_output(old, "new" * 10)
    assert old.read_text() == "old" and list(old.parent.iterdir()) == [old]


def test_what_a_killed_writer_left_is_cleared(old):
    (old.parent / ".out.jsonl.partial").mkdir()
    (old.parent / ".out.jsonl.partial" / ".tmp1").write_text("half")
    write_output(old, "new")
    assert old.read_text() == "new" and list(old.parent.iterdir()) == [old]


def test_a_link_and_the_files_mode_are_kept(old):
    old.chmod(0o600)
    (link := old.with_name("link")).symlink_to(old)
    write_output(link, "é")
    assert link.is_symlink() and old.read_bytes() == "é".encode() and old.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to():
    source, sink = os.pipe()
    check_outputs([path := Path(f"/dev/fd/{sink}")], [])
    write_output(path, "new")
    os.close(sink)
    with os.fdopen(source) as file:
        assert file.read() == "new"


def test_an_output_may_not_be_an_input_or_another_output(old):
    (twin := old.with_name("twin")).hardlink_to(old)
    for outputs in ([None, twin], [old.with_name("new")] * 2):
        with pytest.raises(ValueError, match="named twice"):
            check_outputs(outputs, [old])
    with pytest.raises(ValueError, match="in a folder that exists"):
        check_outputs([old.parent / "absent" / "new"], [])
