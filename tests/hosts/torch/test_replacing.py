"""Packing in f32 loses nothing, so a model must compute what it did."""

import pytest
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, distance, logits
from torch import nn
from torch.nn.utils import parametrizations, prune
from transformers.models.t5gemma2.modeling_t5gemma2 import T5Gemma2TextScaledWordEmbedding
from transformers.pytorch_utils import Conv1D


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def pack(model, **options):
    return qt.quantize_(model, "f32", act="f32", **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layer: layer.register_forward_hook(lambda _, __, y: -y), "hooks"),
        (lambda layer: layer.register_forward_pre_hook(lambda _, x: -x[0]), "hooks"),
        (lambda layer: layer.register_full_backward_hook(lambda *_: None), "hooks"),
        (lambda layer: prune.l1_unstructured(layer, "weight", 0.5), "hooks"),
        (lambda layer: setattr(layer, "forward", torch.tanh), "its own forward"),
        (lambda layer: layer.register_buffer("gain", torch.ones(1)), "also has gain"),
        (lambda layer: setattr(layer, "__class__", Doubling), "Doubling may compute more"),
        (parametrizations.weight_norm, "ParametrizedLinear may compute more"),
    ],
)
@torch.no_grad()
def test_a_layer_that_does_more_stays_and_is_named(change, cause):
    model, x = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)), torch.randn(3, 32)
    change(model[1])
    layer, expected = model[1], model(x)
    with pytest.warns(RuntimeWarning, match=f"1: not packed, as .*{cause}"):
        pack(model)
    assert isinstance(model[0], qt.Linear) and model[1] is layer
    assert distance(model(x), expected) < 1e-5


@torch.no_grad()
def test_an_embedding_with_a_token_of_its_own_stays_with_its_tied_head():
    embedding = T5Gemma2TextScaledWordEmbedding(203, 32, 0, 2.0, eoi_token_index=int(IDS[0, 0]))
    model = nn.Sequential(embedding, nn.Linear(32, 32), nn.Linear(32, 203))
    model[2].weight = embedding.weight
    expected = model(IDS)
    with pytest.warns(RuntimeWarning) as notes:
        pack(model)
    assert "2: not packed, as it shares its weight with 0" in str(notes[1].message)
    assert model[2].weight is embedding.weight and distance(model(IDS), expected) < 1e-5


def test_experts_with_their_own_gate_stay(make_model):
    model = make_model("mixtral", num_hidden_layers=1)
    model.model.layers[0].mlp.experts._apply_gate = lambda both: both[..., ::2].tanh()
    expected = logits(model)
    with pytest.warns(RuntimeWarning, match="experts: not packed, as it has its own _apply_gate"):
        pack(model)
    assert distance(logits(model), expected) < 1e-4


class Reader(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(32, 8), Conv1D(8, 32), nn.Embedding(8, 32, 3)])
        self.read = read

    def forward(self, x):
        return torch.cat([self.read(layer.weight, x).flatten() for layer in self.layers])


READS = [
    lambda weight, x: weight[1] * x,
    lambda weight, x: weight.data.float().sum() * x,
    lambda weight, x: nn.functional.linear(x.expand(weight.shape[1]), weight),
]


@pytest.mark.parametrize("read", READS)
def test_a_parent_that_reads_a_weight_gets_its_floats(read):
    model, x = Reader(read), torch.tensor([2.0], requires_grad=True)
    expected = model(x)
    with pytest.warns(RuntimeWarning, match="reads the weight of"):
        result = pack(model)(x)
        gradients = [torch.autograd.grad(y.square().sum(), x)[0] for y in (result, expected)]
    assert distance(result.detach(), expected.detach()) < 1e-5 and distance(*gradients) < 1e-5
    assert model.layers[2].padding_idx == 3


@pytest.mark.filterwarnings("ignore:the model reads")
@pytest.mark.parametrize("read", READS)
@torch.no_grad()
def test_a_compiled_parent_gets_them_too(read):
    model, x = Reader(read), torch.tensor([2.0])
    expected = model(x)
    torch.compiler.reset()
    assert distance(torch.compile(pack(model), backend="aot_eager")(x), expected) < 1e-5


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_type_of_a_weight_follows_its_model_at_no_cost():
    model = pack(Reader(lambda weight, x: x.to(weight.device, weight.dtype)))
    assert model.bfloat16()(torch.ones(1)).dtype == torch.bfloat16
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert compiled(torch.ones(1)).dtype == torch.bfloat16


@pytest.mark.filterwarnings("ignore:the model reads")
@pytest.mark.parametrize(
    "write", [lambda weight, x: weight.data.mul_(x), lambda weight, x: weight[0].zero_()]
)
def test_a_parent_cannot_change_a_weight(write):
    with pytest.raises(ValueError, match="changes a weight that is packed"):
        pack(Reader(write))(torch.ones(1))


def test_prophetnet_keeps_its_logits():
    sizes = {"hidden_size": 32, "decoder_ffn_dim": 32, "num_decoder_attention_heads": 2}
    config = transformers.ProphetNetConfig(vocab_size=203, num_decoder_layers=1, **sizes)
    model = transformers.ProphetNetForCausalLM(config).eval()
    expected = logits(model)
    with pytest.warns(RuntimeWarning, match="not packed|reads the weight"):
        assert distance(logits(pack(model)), expected) < 1e-4
