import pytest

from k2scale.atomic import write_atomically


def test_a_reader_keeps_the_old_text_while_the_new_one_arrives(tmp_path):
    path = tmp_path / "new folder" / "state.json"
    write_atomically(path, "old")
    with path.open() as reader:
        write_atomically(path, "new")
        assert (reader.read(), path.read_text()) == ("old", "new")


def test_a_failed_write_leaves_the_old_text_and_no_draft(tmp_path):
    path = tmp_path / "state.json"
    write_atomically(path, "old")
    with pytest.raises(UnicodeError):
        write_atomically(path, "\ud800")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
