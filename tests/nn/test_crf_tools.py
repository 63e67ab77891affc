"""`nn.CRF` under the tools that people run models with."""

import copy
import io
import multiprocessing
import pickle

import pytest
import torch
from torch.export import Dim

from pygraphnlp.nn import CRF, forbidden_transitions

from ..support.crfs import assert_close, random_mask
from ..support.peers import needs_torchscript

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
# These tools add nothing to the kernels' coverage, so one device will do.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Tagger(torch.nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.linear = torch.nn.Linear(6, 5)
        self.crf = CRF(5, batch_first, forbidden=forbidden_transitions(LABELS))

    def forward(self, features, mask):
        return self.crf.decode_padded(self.linear(features), mask)


class TrainingTagger(Tagger):
    def forward(self, features, mask):
        emissions = self.linear(features)
        tags = torch.ones_like(mask, dtype=torch.int64)
        loss = -self.crf(emissions, tags, mask, reduction="token_mean")
        others = *self.crf.viterbi(emissions, mask), *self.crf.nbest(emissions, 2, mask)
        return loss, *others, self.crf.marginals(emissions, mask), self.crf.score(emissions, tags, mask)


def inputs(batch, length, device="cpu", batch_first=True):
    mask = random_mask(batch, length, "holes")
    mask[:, -1] = True
    tensors = torch.randn(batch, length, 6, device=device) * 3, mask.to(device)
    return tuple(x if batch_first else x.transpose(0, 1).contiguous() for x in tensors)


def with_gradients(model, outputs):
    return *outputs, *torch.autograd.grad(outputs[0], list(model.parameters()))


@needs_torchscript
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("forbidden", [[], [(0, 2)]])
def test_torchscript(batch_first, forbidden):
    crf, file = CRF(6, batch_first, forbidden=forbidden).to(DEVICE), io.BytesIO()
    torch.jit.save(torch.jit.script(crf), file)
    scripted = torch.jit.load(io.BytesIO(file.getvalue()))
    emissions, mask = inputs(3, 7, DEVICE, batch_first)
    tags = torch.ones_like(mask, dtype=torch.int64)
    for given in (mask, mask.byte(), None):
        assert scripted.decode(emissions, mask=given) == crf.decode(emissions, given)
        assert torch.equal(scripted.marginals(emissions, given), crf.marginals(emissions, given))
        assert_close(scripted.nbest(emissions, 3, given), crf.nbest(emissions, 3, given), 0)
        for reduction in ("none", "sum", "mean", "token_mean"):
            ours, eager = ([layer(emissions, tags, given, reduction).sum()] for layer in (scripted, crf))
            assert_close(with_gradients(scripted, ours), with_gradients(crf, eager), 0)


@pytest.mark.parametrize("batch_first", [False, True])
def test_compile_makes_one_graph_for_all_shapes(batch_first):
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"  # Inductor's C++ takes most of a minute
    torch.compiler.reset()
    model = TrainingTagger(batch_first).to(DEVICE)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for sizes, stance in [((3, 7), "default"), ((9, 4), "fail_on_recompile")]:
        batch = inputs(*sizes, DEVICE, batch_first)
        with torch.compiler.set_stance(stance):
            outputs = compiled(*batch)
        assert_close(with_gradients(model, outputs), with_gradients(model, model(*batch)), 1e-5)
    with pytest.raises(ValueError, match="mask of the first timestep"):
        compiled(batch[0], torch.zeros_like(batch[1]))


@pytest.mark.parametrize(("strict", "batch_first"), [(False, False), (True, True)])
def test_export(strict, batch_first):
    model, sizes = TrainingTagger(batch_first).to(DEVICE), {0: Dim("rows"), 1: Dim("columns")}
    program = torch.export.export(model, inputs(3, 7, DEVICE), dynamic_shapes=(sizes, sizes), strict=strict)
    batch = inputs(9, 11, DEVICE, batch_first)
    assert_close(program.module()(*batch), model(*batch), 1e-6)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_gives_the_same_tags_at_other_lengths(tmp_path, dynamo, batch_first):
    runtime = pytest.importorskip("onnxruntime")
    model, path, axes = Tagger(batch_first).eval(), tmp_path / "tagger.onnx", {0: "rows", 1: "columns"}
    names = ["features", "mask"]
    dynamic = {"dynamic_shapes": (axes, axes)} if dynamo else {"dynamic_axes": dict.fromkeys(names, axes)}
    torch.onnx.export(model, inputs(3, 7, "cpu", batch_first), path, input_names=names, dynamo=dynamo, **dynamic)
    session = runtime.InferenceSession(path)
    for sizes in [(1, 1), (2, 4), (5, 40)]:
        batch = inputs(*sizes, "cpu", batch_first)
        [tags] = session.run(None, {name: x.numpy() for name, x in zip(names, batch, strict=True)})
        assert tags.tolist() == model(*batch).tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_keeps_the_sums_in_float32(dtype):
    model, (features, mask) = TrainingTagger().to(DEVICE), inputs(2, 300, DEVICE)
    with torch.autocast(DEVICE, dtype):
        emissions, outputs = model.linear(features), model(features, mask)
    assert emissions.dtype == dtype
    assert torch.equal(outputs[0], -model.crf(emissions.float(), mask.long(), mask, "token_mean"))
    assert all(gradient.isfinite().all() for gradient in with_gradients(model, outputs[:1]))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_keep_the_constraints(clone):
    model, batch = TrainingTagger().to(DEVICE), inputs(3, 7, DEVICE)
    assert_close(clone(model)(*batch), model(*batch), 0)


def decode(job):
    crf, emissions = job
    return crf.decode(emissions)


def test_forked_workers_after_the_parent_has_used_its_threads():
    job = CRF(20).requires_grad_(False), torch.randn(200, 32, 20)
    expected = decode(job)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(decode, [job]).get(timeout=60) == expected
    options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    assert list(torch.utils.data.DataLoader([job], collate_fn=decode, **options)) == [expected]


def test_distributed_data_parallel(tmp_path):
    model, batch = TrainingTagger(), inputs(3, 7)
    expected = with_gradients(model, model(*batch)[:1])[1:]
    torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(2):  # DDP reports a parameter that got no gradient only on the second pass
            wrapped(*batch)[0].backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_close([parameter.grad / 2 for parameter in model.parameters()], expected, 0)


def test_from_pretrained_initialises_the_layer_in_a_users_own_model(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers", minversion="5")

    class BertTagger(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert = transformers.BertModel(config)
            self.crf = CRF(5, batch_first=True, forbidden=forbidden_transitions(LABELS))
            self.post_init()

    config = transformers.BertConfig(vocab_size=9, hidden_size=12, intermediate_size=4, num_hidden_layers=1)
    transformers.BertModel(config).save_pretrained(tmp_path / "bert")
    monkeypatch.setattr(torch, "empty_like", lambda tensor, **options: torch.full_like(tensor, 99, **options))
    fresh = BertTagger.from_pretrained(tmp_path / "bert")
    assert all(0 < parameter.abs().max() <= 0.1 for parameter in fresh.crf.parameters())

    torch.nn.init.normal_(fresh.crf.transitions)
    fresh.save_pretrained(tmp_path / "tagger")
    plain = CRF(5, batch_first=True, forbidden=forbidden_transitions(LABELS))
    plain.load_state_dict(fresh.crf.state_dict())
    emissions = torch.randn(2, 6, 5)
    for crf in (fresh.crf, BertTagger.from_pretrained(tmp_path / "tagger").crf):
        assert torch.equal(crf.marginals(emissions), plain.marginals(emissions))
