import errno
import json
import os

import pytest
import torch

pytest.importorskip("safetensors")

from pygraphnlp.tasks import model_folder
from pygraphnlp.tasks.model_folder import SavedModel

from .test_writing import files_limited_to


def saved(value):
    return SavedModel("task", {"size": value}, {"weights": {"w": torch.full((3,), value)}, "words": ["é", value]})


@pytest.fixture
def folder(tmp_path):
    model_folder.save(tmp_path, saved(1.0))
    return tmp_path


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_second_save_replaces_the_first_and_leaves_other_files(folder):
    (folder / "notes.json").write_text("mine")
    model_folder.save(folder, saved(2.0))
    loaded = model_folder.load(folder, "task")
    assert loaded.config == {"size": 2.0} and loaded.parts["words"] == ["é", 2.0]
    assert loaded.parts["weights"]["w"].tolist() == [2, 2, 2]
    names = sorted(path.stem.partition("-")[0] for path in folder.iterdir())
    assert names == ["config", "notes", "weights", "words"]


@pytest.mark.parametrize("writes_that_fit", range(3))
def test_a_full_disk_leaves_the_old_model_whole(folder, monkeypatch, writes_that_fit):
    room = iter(range(writes_that_fit))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=r"cannot write .*No space"):
        model_folder.save(folder, saved(2.0))
    loaded = model_folder.load(folder, "task")
    assert (loaded.config["size"], loaded.parts["words"][1], loaded.parts["weights"]["w"][0]) == (1, 1, 1)
    assert not list(folder.glob("*.partial"))


def test_a_failure_inside_safetensors_keeps_the_old_model(folder):
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with files_limited_to(1000), pytest.raises(OSError, match=r"cannot write .*weights.*too large"):
        model_folder.save(folder, SavedModel("task", {}, {"weights": {"w": torch.zeros(1000)}}))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_tied_and_strided_weights_are_saved_and_others_can_read_them(tmp_path):
    table = torch.arange(6.0).view(2, 3)
    weights = {"table": table, "tied": table, "row": table[1], "turned": table.T, "none": table[:0]}
    model_folder.save(tmp_path, SavedModel("task", {}, {"weights": weights}))
    torch.testing.assert_close(model_folder.load(tmp_path, "task").parts["weights"], weights)
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("name", ["config", "weights", "words"])
def test_a_truncated_or_missing_file_is_named(folder, name):
    [path] = folder.glob(f"{name}*")
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match=path.name):
        model_folder.load(folder, "task")
    path.unlink()
    with pytest.raises(FileNotFoundError, match=path.name):
        model_folder.load(folder, "task")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 3}, "format 3.*upgrade"),
        ({"encoders": {"a": {"revision": "../b", "weights": None, "tokenizer": "c"}}}, "needs a revision"),
        ({"format_version": None}, "not a pygraphnlp model"),
        ({"task": "other"}, "for `other`, not for `task`"),
        ({"config": []}, "'config' is missing or of the wrong type"),
        ({"files": []}, "has no weights"),
        ({"files": ["../weights-0123456789abcdef.json"]}, "not the name"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=message):
        model_folder.load(folder, "task")


def test_only_the_frozen_part_of_an_encoder_is_left_out(tmp_path):
    model = torch.nn.ModuleDict({"encoder": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 1, bias=False)})
    model.encoder.weight.requires_grad_(False)
    model.head.requires_grad_(False)
    weights = model_folder.own_weights(model)
    assert list(weights) == ["encoder.bias", "head.weight"]
    with pytest.raises(ValueError, match=r"do not fit.*head\.weight"):
        model_folder.load_own_weights(model, weights | {"head.weight": torch.zeros(1, 3)}, tmp_path)
