import json
import shutil
from pathlib import Path

import pytest
import torch

pytest.importorskip("pydantic")
pytest.importorskip("transformers")

import huggingface_hub.constants

from pygraphnlp.tasks import model_folder, training
from pygraphnlp.tasks.encoders import load_encoder, pinned, pins_of
from pygraphnlp.tasks.settings import TrainingSettings

from ..support.models import save_encoder


class Probe(torch.nn.Module):
    def __init__(self, name, tuned=False):
        super().__init__()
        self.encoder = load_encoder(name)[1].requires_grad_(tuned)
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, examples):
        return self.weight.square()


def change_weights(folder):
    _, model = load_encoder(str(folder))
    with torch.no_grad():
        model.embeddings.LayerNorm.bias[0] += 1
    model.save_pretrained(folder)


def train(folder, name, **options):
    trainer = training.Trainer(folder, TrainingSettings(epochs=1), None, device="cpu", **options)
    export = model_folder.SavedModel("probe", {}, {"weights": {"w": torch.ones(1)}})
    trainer.fit(Probe(name), [1], int, lambda: (0.0, {}), lambda: export)
    return model_folder.load(folder, "probe").encoders


@pytest.fixture
def name(tmp_path):
    return save_encoder(tmp_path / "encoder")


def test_other_weights_under_the_same_name_are_refused_to_load_and_to_resume(tmp_path, name):
    pins = train(tmp_path / "model", name)
    change_weights(name)
    with pinned(pins), pytest.raises(ValueError, match="differs in its weights"):
        load_encoder(name)
    with pytest.raises(ValueError, match="the encoder has changed"):
        train(tmp_path / "model", name, resume=True)


def test_the_same_weights_in_another_file_are_accepted(name):
    model = Probe(name)
    torch.save(model.encoder.state_dict(), Path(name, "pytorch_model.bin"))
    Path(name, "model.safetensors").unlink()
    with pinned(pins_of(model)):
        assert pins_of(Probe(name)) == pins_of(model)


def test_an_encoder_that_was_tuned_whole_needs_only_its_tokenizer(name):
    pins = pins_of(Probe(name, tuned=True))
    change_weights(name)
    with pinned(pins):
        load_encoder(name)
        path = Path(name, "tokenizer.json")
        path.write_text(path.read_text().replace('"baselines"', '"others"'))
        with pytest.raises(ValueError, match="differs in its tokenizer"):
            load_encoder(name)


def test_an_update_on_the_hub_does_not_reach_a_trained_model(tmp_path, name, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "cache" / "models--some--encoder"
    (repository / "refs").mkdir(parents=True)

    def release(commit):
        shutil.copytree(name, repository / "snapshots" / commit)
        (repository / "refs" / "main").write_text(commit)

    release("a" * 40)
    pins = train(tmp_path / "model", "some/encoder")
    assert json.loads((tmp_path / "model/config.json").read_text())["encoders"]["some/encoder"]["revision"] == "a" * 40
    change_weights(name)
    release("b" * 40)
    assert load_encoder("some/encoder")[1].embeddings.LayerNorm.bias[0] == 1
    with pinned(pins):
        assert load_encoder("some/encoder")[1].embeddings.LayerNorm.bias[0] == 0
        shutil.rmtree(repository / "snapshots" / ("a" * 40))
        with pytest.raises(ValueError, match=r"differs in its weights\. Make revision aaaa"):
            load_encoder("some/encoder")
