"""A packed weight in the model's own modules. Packing in f32 loses nothing, so a model must
compute what it did."""

import pytest
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, distance, is_packed, logits
from tiny import tiny_model
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from transformers.models.t5gemma2.modeling_t5gemma2 import T5Gemma2TextScaledWordEmbedding
from transformers.pytorch_utils import Conv1D

no_expansion = pytest.mark.filterwarnings("error:.*expands")


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def pack(model, **options):
    return qt.quantize_(model, "f32", act="f32", **options)


@no_expansion
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.register_forward_hook(lambda _, __, y: -y),
        lambda layer: layer.register_forward_pre_hook(lambda _, x: -x[0]),
        lambda layer: setattr(layer, "forward", torch.tanh),
        lambda layer: setattr(layer, "__class__", Doubling),
    ],
)
@torch.no_grad()
def test_a_layer_that_does_more_still_does(change):
    model, x = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)), torch.randn(3, 32)
    change(model[1])
    layer, expected = model[1], model(x)
    assert pack(model)[1] is layer and is_packed(layer)
    assert distance(model(x), expected) < 1e-5


@pytest.mark.parametrize(
    "change",
    [lambda layer: prune.l1_unstructured(layer, "weight", 0.5), parametrizations.weight_norm],
)
@torch.no_grad()
def test_a_computed_weight_stays_and_is_named(change):
    model, x = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)), torch.randn(3, 32)
    change(model[1])
    expected = model(x)
    with pytest.warns(RuntimeWarning, match=r"\d+% of the weights stay floats, such as 1\."):
        pack(model)
    assert is_packed(model[0]) and distance(model(x), expected) < 1e-5


@torch.no_grad()
def test_an_embedding_keeps_a_token_of_its_own_and_its_tied_head():
    embedding = T5Gemma2TextScaledWordEmbedding(203, 32, 0, 2.0, eoi_token_index=int(IDS[0, 0]))
    model = nn.Sequential(embedding, nn.Linear(32, 32), nn.Linear(32, 203))
    model[2].weight = embedding.weight
    expected = model(IDS)
    assert pack(model)[2].weight is embedding.weight and is_packed(embedding)
    assert distance(model(IDS), expected) < 1e-5


@no_expansion
@pytest.mark.parametrize("implementation", ["quantjit", "eager"])
def test_experts_keep_their_own_gate(make_model, implementation):
    model = make_model("mixtral", num_hidden_layers=1)
    model.set_experts_implementation(implementation)
    model.model.layers[0].mlp.experts._apply_gate = lambda both: both[..., ::2].tanh()
    expected = logits(model)
    pack(model).set_experts_implementation(implementation)
    assert distance(logits(model), expected) < 1e-4


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_pytorch_tanh", "relu"])
def test_the_library_applies_the_gates_that_it_has(make_model, activation):
    model = make_model("mixtral", num_hidden_layers=1, hidden_act=activation)
    expected, calls = logits(model), []
    pack(model).model.layers[0].mlp.experts.act_fn.register_forward_hook(lambda *_: calls.append(1))
    assert distance(logits(model), expected) < 1e-5
    assert bool(calls) == (activation == "relu")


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
    lambda weight, x: weight @ x.expand(2, weight.shape[1], 3),
    lambda weight, x: weight.T.reshape(-1, 4).cumsum(0) * x,
]


@pytest.mark.parametrize("read", READS)
def test_a_parent_that_reads_a_weight_gets_its_floats(read):
    model, x = Reader(read), torch.tensor([2.0], requires_grad=True)
    expected = model(x)
    with pytest.warns(RuntimeWarning, match="reads PackedTensor.* itself"):
        result = pack(model)(x)
        gradients = [torch.autograd.grad(y.square().sum(), x)[0] for y in (result, expected)]
        with torch.inference_mode():
            assert distance(model(x), expected) < 1e-5
    assert distance(result.detach(), expected.detach()) < 1e-5 and distance(*gradients) < 1e-5


@pytest.mark.filterwarnings("ignore:.*expands")
@pytest.mark.parametrize("read", READS)
@torch.no_grad()
def test_a_compiled_parent_gets_them_too(read):
    model, x = Reader(read), torch.tensor([2.0])
    expected = model(x)
    torch.compiler.reset()
    assert distance(torch.compile(pack(model), backend="aot_eager")(x), expected) < 1e-5


@no_expansion
def test_the_type_of_a_weight_follows_its_model_at_no_cost():
    model = pack(Reader(lambda weight, x: x.to(weight.device, weight.dtype)))
    assert model.bfloat16()(torch.ones(1)).dtype == torch.bfloat16
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert compiled(torch.ones(1)).dtype == torch.bfloat16


@pytest.mark.filterwarnings("ignore:.*expands")
@pytest.mark.parametrize(
    "write",
    [
        lambda weight, x: weight.data.mul_(x),
        lambda weight, x: weight[0].zero_(),
        lambda weight, x: weight.data.copy_(weight),
        lambda weight, x: nn.init.zeros_(weight),
    ],
)
def test_a_parent_cannot_change_a_weight(write):
    with pytest.raises(ValueError, match="changes a weight .* packed"):
        pack(Reader(write))(torch.ones(1))


@pytest.mark.filterwarnings("ignore:.*expands")
def test_other_libraries_get_the_floats():
    model = nn.Sequential(nn.Linear(32, 8))
    expected, weight = model[0].weight.detach(), pack(model)[0].weight
    for values in (weight.numpy(), weight.tolist(), torch.from_dlpack(weight).numpy()):
        assert torch.equal(torch.tensor(values), expected)


def test_a_packed_weight_cannot_be_trained_until_it_is_floats(make_model):
    model = pack(make_model()).requires_grad_()
    with pytest.raises(ValueError, match="packed weights are frozen"):
        model(IDS)
    expected = logits(model)
    model.dequantize()(IDS, labels=IDS).loss.backward()
    assert model.lm_head.weight.grad.any() and distance(logits(model), expected) < 1e-4


@pytest.mark.filterwarnings("ignore:.*expands")
@pytest.mark.parametrize(
    "kind",
    ["prophetnet", "mamba", "mamba2", "jamba", "deepseek_v32", "glm_moe_dsa", "longcat_flash"],
)
@torch.no_grad()
def test_a_model_that_reads_its_weights_keeps_its_logits(kind):
    model = tiny_model(kind)
    expected, count = model(IDS % 96).logits, model.num_parameters()
    assert distance(pack(model)(IDS % 96).logits, expected) < 1e-4
    assert model.num_parameters() == count


@no_expansion
@pytest.mark.parametrize("kind", ["gpt_oss", "llama4_text", "falcon", "nemotron_h"])
@torch.no_grad()
def test_few_floats_are_left(kind):
    model = tiny_model(kind)
    expected = model(IDS % 96).logits
    assert distance(pack(model)(IDS % 96).logits, expected) < 1e-4
    left = sum(own.numel() for own in model.parameters() if type(own) is nn.Parameter)
    assert left < 0.05 * model.num_parameters()


@no_expansion
@torch.no_grad()
def test_t5_keeps_its_logits():
    config = transformers.T5Config(vocab_size=203, d_model=32, d_ff=32, num_layers=1, num_heads=2)
    model = transformers.T5ForConditionalGeneration(config).eval()
    expected = model(IDS, decoder_input_ids=IDS).logits
    assert distance(pack(model)(IDS, decoder_input_ids=IDS).logits, expected) < 1e-4


@pytest.mark.filterwarnings("ignore:.*expands")
@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_tokens_can_be_added(make_model, kind, tmp_path):
    model = pack(make_model(kind))
    expected = logits(model)
    model.resize_token_embeddings(210)
    assert logits(model).shape[-1] == 210 and distance(logits(model)[..., :203], expected) < 1e-4
    model.save_pretrained(tmp_path)
    assert distance(logits(qt.from_pretrained(tmp_path)), logits(model)) < 1e-4


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
@torch.no_grad()
def test_autocast_is_followed(make_model, kind):
    model = pack(make_model(kind))
    with torch.autocast("cpu", torch.bfloat16):
        result = model(IDS).logits
    assert result.dtype == torch.bfloat16 and distance(result.float(), logits(model)) < 0.2


def test_tangents_are_carried_forward():
    model, (x, tangent) = nn.Sequential(nn.Linear(32, 8), nn.Tanh()), torch.randn(2, 3, 32)
    expected = torch.func.jvp(model, (x,), (tangent,))[1].detach()
    with torch.no_grad(), forward_ad.dual_level():
        y = pack(model)(forward_ad.make_dual(x, tangent))
        assert distance(forward_ad.unpack_dual(y).tangent, expected) < 1e-5
    with torch.no_grad():
        assert distance(torch.func.jvp(model, (x,), (tangent,))[1], expected) < 1e-5
