from contextlib import closing

import pytest

from streamdetect.errors import StateError
from streamdetect.state import Checkpoints
from streamdetect.state.directory import Directory, default_directory
from tests.state.saving import entry, save


def test_state_is_private_and_other_files_are_left_alone(tmp_path):
    with closing(Directory(tmp_path / "state")) as store:
        checkpoints = Checkpoints(store, "shop", "all")
        save(checkpoints, 1)
        checkpoints.record([entry(1)])
        assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o700, 0o600}
        notes = tmp_path / "state" / "checkpoint-notes"
        notes.touch()
        save(checkpoints, 2)
        save(checkpoints, 3)
    assert notes.exists()


def test_every_name_has_a_default_directory_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    places = {default_directory(name).resolve() for name in ("a/b", "a%2Fb", "..", ".", "/etc", "shop")}
    assert len(places) == 6
    assert {place.parent for place in places} == {tmp_path / "streamdetect"}


def test_a_file_in_the_way_is_a_clear_error(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(StateError, match=r"cannot keep state in .*Set `state`"):
        Directory(tmp_path / "state")
