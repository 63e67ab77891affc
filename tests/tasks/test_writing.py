import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from pygraphnlp import cli
from pygraphnlp.tasks.writing import check_outputs, json_lines_to, write_output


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


def test_results_are_on_disk_as_they_finish_and_replace_the_old_file_at_the_end(old):
    with json_lines_to(old) as write:
        write({"id": 1})
        assert old.with_name("out.jsonl.partial").read_text() == '{"id": 1}\n' and old.read_text() == "old"
    assert old.read_text() == '{"id": 1}\n' and list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError, RuntimeError("no memory\nframe #0")])
def test_an_interrupted_command_says_in_one_line_where_its_results_are(old, monkeypatch, capsys, failure):
    def work(options):
        with json_lines_to(old) as write:
            write(1), write(2)
            raise failure

    monkeypatch.setattr(cli, "_info", work)
    for kept in ("out.jsonl.partial", "out.jsonl.partial1"):
        with pytest.raises(SystemExit) as stop:
            cli.main(["info"])
        [line] = (capsys.readouterr().err or stop.value.code).splitlines()
        assert line.endswith(f"the first 2 results are in {old.with_name(kept)}") and stop.value.code
        assert old.with_name(kept).read_text() == "1\n2\n" and old.read_text() == "old"


def test_a_full_disk_leaves_whole_lines_or_no_file(old):
    for room, kept in ((2, []), (6, ["100\n"])):
        with files_limited_to(room), pytest.raises(OSError, match="too large"), json_lines_to(old) as write:
            write(100), write(200)
        assert [path.read_text() for path in old.parent.glob("*.partial")] == kept


def test_an_output_may_not_be_an_input_or_another_output(old):
    (twin := old.with_name("twin")).hardlink_to(old)
    for outputs in ([None, twin], [old.with_name("new")] * 2):
        with pytest.raises(ValueError, match="named twice"):
            check_outputs(outputs, [old])
    with pytest.raises(ValueError, match="in a folder that exists"):
        check_outputs([old.parent / "absent" / "new"], [])
