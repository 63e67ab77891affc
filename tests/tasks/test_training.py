import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("pydantic")
pytest.importorskip("accelerate")

from safetensors.torch import load_file

from pygraphnlp.tasks import model_folder, training
from pygraphnlp.tasks.settings import TrainingSettings


class Killed(Exception):
    pass


class Toy(torch.nn.Module):
    def __init__(self, dropout, steps_to_live):
        super().__init__()
        self.encoder = torch.nn.Linear(1, 8)
        self.head = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        self.steps_to_live, self.dtypes = steps_to_live, set()

    def forward(self, examples):
        self.steps_to_live -= 1
        if self.steps_to_live == -1:
            raise Killed
        x = torch.tensor(examples)[:, None]
        y = self.head(self.encoder(x))
        self.dtypes.add(y.dtype)
        return (y - x.square()).square().mean()


def run(folder, scores=None, dropout=0.3, steps_to_live=-1, resume=False, overwrite=False, **settings):
    """Three steps an epoch, one of them with a single example."""
    settings = TrainingSettings(**{"epochs": 3, "batch_size": 3, "learning_rate": 0.05, **settings})
    trainer = training.Trainer(folder, settings, "data", resume, overwrite, "cpu")
    model, examples = Toy(dropout, steps_to_live), [index / 4 for index in range(7)]
    progress = trainer.fit(
        model,
        examples,
        int,
        lambda: (scores.pop(0) if scores else -Toy.forward(model, examples).item(), {}),
        lambda: model_folder.SavedModel("toy", {}, {"weights": model.state_dict()}),
    )
    return model, progress


def contents(folder):
    checkpoint = {name: value.tolist() for name, value in load_file(folder / training.CHECKPOINT).items()}
    return (folder / "config.json").read_text(), checkpoint


@pytest.mark.parametrize("seconds", [-1, 600], ids=["within epochs", "between epochs"])
@pytest.mark.parametrize("steps_to_live", range(12))
def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch, steps_to_live, seconds):
    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", seconds)
    run(tmp_path / "whole")
    with pytest.raises(Killed):
        run(tmp_path / "broken", steps_to_live=steps_to_live)
    model, _ = run(tmp_path / "broken", resume=True)
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
    assert -1 - model.steps_to_live <= 12 - steps_to_live // 4 * 4  # it did not simply start again


def test_a_checkpoint_of_the_first_release_resumes(tmp_path):
    """It was killed in its second epoch."""
    (tmp_path / "old").mkdir()
    shutil.copy(Path(__file__).parents[1] / "stored" / training.CHECKPOINT, tmp_path / "old")
    resumed, _ = run(tmp_path / "old", dropout=0, resume=True)
    whole, _ = run(tmp_path / "new", dropout=0)
    assert resumed.steps_to_live > whole.steps_to_live
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


def test_a_batch_in_several_passes_trains_as_in_one(tmp_path):
    whole, _ = run(tmp_path / "whole", dropout=0, batch_size=7)
    split, _ = run(tmp_path / "split", dropout=0, batch_size=7, pass_size=1)
    assert split.steps_to_live < whole.steps_to_live
    torch.testing.assert_close(split.state_dict(), whole.state_dict())


def test_the_seed_decides_the_result(tmp_path):
    for name, seed in {"a": 0, "b": 0, "c": 1}.items():
        run(tmp_path / name, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


@pytest.mark.parametrize(("keep_best", "kept", "epochs"), [(True, 2, 4), (False, 6, 6)])
def test_the_best_epoch_is_kept_and_patience_runs_out(tmp_path, keep_best, kept, epochs):
    model, progress = run(tmp_path, scores=[1, 5, 4, 5, 9, 0], epochs=6, patience=2, keep_best=keep_best)
    saved = model_folder.load(tmp_path, "toy")
    assert (saved.scores["epoch"], progress.step) == (kept, 3 * epochs)
    assert torch.equal(saved.parts["weights"]["head.2.bias"], model.head[2].bias) == (kept == epochs)


def test_a_model_is_replaced_only_when_asked(tmp_path):
    run(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"--resume.*--overwrite"):
        run(tmp_path, seed=1)
    with pytest.raises(ValueError, match="other settings or data"):
        run(tmp_path, seed=1, resume=True)
    run(tmp_path, resume=True, steps_to_live=0)  # it is finished, so takes no step
    assert contents(tmp_path) == before
    (tmp_path / training.CHECKPOINT).write_bytes(b"cut")
    with pytest.raises(ValueError, match="damaged"):
        run(tmp_path, resume=True)
    (tmp_path / training.CHECKPOINT).unlink()
    with pytest.raises(FileExistsError):
        run(tmp_path, resume=True)
    run(tmp_path, seed=1, overwrite=True)
    assert contents(tmp_path) != before


def test_the_old_model_stays_until_the_run_that_overwrites_it_ends(tmp_path):
    run(tmp_path / "whole", seed=1)
    run(folder := tmp_path / "reused")
    before = contents(folder)
    with pytest.raises(ValueError, match="diverged") as failure:
        run(folder, overwrite=True, learning_rate=1e30)
    assert failure.value.__notes__ == [f"{folder} still holds its earlier model"]
    with pytest.raises(Killed):
        run(folder, overwrite=True, seed=1, steps_to_live=6)  # in its second epoch
    run(folder, resume=True, steps_to_live=0)  # the first run is still there, and finished
    assert contents(folder) == before and model_folder.load(folder, "toy").scores["epoch"]
    model, _ = run(folder, resume=True, seed=1)
    assert model.steps_to_live == -9
    assert contents(folder) == contents(tmp_path / "whole")
    assert {path.name for path in folder.iterdir()} == {path.name for path in (tmp_path / "whole").iterdir()}


@pytest.mark.parametrize("text", ['{"model_type": "bert"}', '{"format_version": 1}', "// not JSON"])
@pytest.mark.parametrize("flags", [{}, {"overwrite": True}, {"resume": True}])
def test_another_programs_config_is_never_replaced(tmp_path, text, flags):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(ValueError, match="not that of a pygraphnlp model"):
        run(tmp_path, **flags)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


def test_mixed_precision_keeps_float32_weights(tmp_path):
    model, _ = run(tmp_path, scores=[1, 2, 3], precision="bf16")
    assert model.dtypes == {torch.bfloat16} and model.encoder.weight.dtype == torch.float32


def test_the_encoder_has_its_own_learning_rate(tmp_path):
    model, _ = run(tmp_path, encoder_learning_rate=1e-9)
    torch.manual_seed(0)
    untrained = Toy(0, 0)
    torch.testing.assert_close(model.encoder.weight, untrained.encoder.weight)
    assert (model.head[2].weight - untrained.head[2].weight).abs().max() > 0.05


def test_divergence_stops_the_run_before_anything_is_saved(tmp_path):
    with pytest.raises(ValueError, match="diverged"):
        run(tmp_path, learning_rate=1e30)
    assert not (tmp_path / "config.json").exists()


def test_two_processes_train_as_one_does(tmp_path):
    script = (
        "import sys, pathlib, tests.tasks.test_training as t; t.run(pathlib.Path(sys.argv[1]), dropout=0, pass_size=1)"
    )
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, *torchrun, "--no-python", sys.executable, "-c", script, tmp_path / "two"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("epoch 3/3") == 1 and "2 processes" in done.stderr
    run(tmp_path / "one", dropout=0)
    torch.testing.assert_close(*(load_file(tmp_path / name / training.CHECKPOINT) for name in ("one", "two")))


def test_settings_are_read_from_text_and_checked():
    assert TrainingSettings.read({"epochs": "3", "keep_best": "false"}).keep_best is False
    with pytest.raises(ValueError, match="epochs='0'"):
        TrainingSettings.read({"epochs": "0"})
    with pytest.raises(ValueError, match="no setting is called 'epoch': use epochs"):
        TrainingSettings.read({"epoch": 3})
