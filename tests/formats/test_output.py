import os
import stat

import pytest

from g2g.errors import InputError
from g2g.formats.output import replacing


def write(path, text="new"):
    with replacing(str(path)) as file:
        file.write(text)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old.conllu").write_text("old")
    return path


@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_permissions_and_is_private_until_then(permissions, old):
    old.chmod(permissions)
    os.utime(old, (0, 0))
    with replacing(str(old)) as file:
        file.write(old.read_text() + " and new")
        assert [mode(each) for each in old.parent.iterdir() if each != old] == [0o600]
    assert (old.read_text(), mode(old)) == ("old and new", permissions)
    assert old.stat().st_mtime > 0


def test_a_new_file_has_the_usual_permissions_and_may_have_a_long_name(old):
    write(new := old.parent / "folder" / ("n" * 250))
    assert (new.read_text(), mode(new)) == ("new", mode(old))


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_stays_a_link(link, old):
    link(old, other := old.with_name("link.conllu"))
    write(other)
    assert other.samefile(old) and old.read_text() == "new"
    assert other.is_symlink() == (link is os.symlink)


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.conllu")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(pipe)
        assert reader.read() == "new"
    assert pipe.is_fifo()


def test_a_failure_leaves_the_earlier_file_and_nothing_else(old):
    with pytest.raises(KeyboardInterrupt), replacing(str(old)) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in old.parent.iterdir()] == ["old"]


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        write(tmp_path)
