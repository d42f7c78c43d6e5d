import copy
import os
import pickle
from pathlib import Path

import pytest
import quantjit
import quantjit.torch as qt
import torch
from conftest import IDS, distance, is_packed, logits

GOLDEN = Path(__file__).resolve().parents[2] / "data" / "golden" / "checkpoints"


def expanded(module):
    return module.weight.float().dequantize()


@pytest.fixture(params=["awq", "gptq-4-act-order"])
def linear(request):
    torch.manual_seed(1)
    return qt.Linear(
        quantjit.load(GOLDEN / request.param)["layer.weight"], torch.randn(32), act="f32"
    )


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-6), (torch.float16, 1e-3), (torch.bfloat16, 8e-3)]
)
def test_a_linear_layer_keeps_the_type_and_shape_of_x(linear, dtype, error):
    linear.to(dtype)
    for shape in ((192,), (3, 5, 192), (0, 192)):
        x = torch.randn(*shape[:-1], 384).to(dtype)[..., ::2]
        expected = x.float() @ expanded(linear).T + linear.bias.detach().float()
        with torch.no_grad():
            direct = linear(x)
        assert direct.dtype == dtype and direct.shape == expected.shape
        assert torch.equal(direct, linear(x))
        assert not x.numel() or distance(direct.float(), expected) < error


def test_bad_input_is_named(linear):
    for x in (torch.ones(191), torch.ones(192, dtype=torch.float64)):
        with pytest.raises(ValueError, match=r"of shape \(..., 192\)"):
            linear(x)
    with pytest.raises(IndexError, match="no row 32"):
        qt.Embedding(linear.weight.packed)(torch.tensor([3, 32]))


def test_gradients_are_those_of_the_expanded_weights(linear):
    x = torch.randn(2, 3, 192, requires_grad=True)
    ours = torch.autograd.grad(linear(x).square().sum(), (x, linear.bias))
    theirs = torch.autograd.grad(
        (x @ expanded(linear).T + linear.bias).square().sum(), (x, linear.bias)
    )
    assert all(distance(*pair) < 1e-5 for pair in zip(ours, theirs, strict=True))
    (gradient,) = torch.autograd.grad(linear(x).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()


def test_experts_and_embeddings_can_be_built_from_weights():
    gate, up, down = (
        quantjit.quantize(torch.randn(3, 32, 32), name) for name in ("q4_0", "q8_0", "f16")
    )
    x, chosen, shares = torch.randn(5, 32), torch.randint(3, (5, 2)), torch.rand(5, 2)
    g, u, d = (torch.from_numpy(quantjit.dequantize(own))[chosen] for own in (gate, up, down))
    column = x[:, None, :, None]
    for activation in (torch.nn.SiLU(), torch.tanh):
        expected = ((d @ (activation(g @ column) * (u @ column)))[..., 0] * shares[..., None]).sum(
            1
        )
        experts = qt.Experts(gate, up, down, activation, act="f32")
        assert distance(experts(x, chosen, shares), expected) < 1e-5
    rows = qt.Embedding(up[1], scale=2)(torch.tensor([4]))
    assert torch.equal(rows[0], 2 * torch.from_numpy(quantjit.dequantize(up))[1, 4])


def test_the_operations_keep_torchs_rules(linear):
    stored = linear.weight.parts[0].stored
    x = torch.randn(3, 192, requires_grad=True)
    torch.library.opcheck(torch.ops.quantjit.product, (x, *stored, linear.bias, None, 32, "f32"))
    torch.library.opcheck(
        torch.ops.quantjit.rows, (torch.tensor([[3, 3, 1]]), *stored, 192, torch.float32)
    )


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3_moe", "mixtral", "gemma3_text", "gpt2"])
def test_a_model_packed_without_loss_keeps_its_logits_and_gradients(make_model, kind):
    def gradient(model):
        model.zero_grad()
        model(IDS, labels=IDS).loss.backward()
        return next(
            p.grad for name, p in model.named_parameters() if "norm" in name or "ln_" in name
        ).clone()

    model = make_model(kind)
    expected = logits(model), gradient(model)
    assert qt.quantize_(model, "f32", act="f32") is model
    floats = {
        name: own for name, own in model.named_parameters() if type(own) is torch.nn.Parameter
    }
    assert all(own.ndim == 1 or ".gate." in name for name, own in floats.items())
    assert (
        distance(logits(model), expected[0]) < 1e-4
        and distance(gradient(model), expected[1]) < 1e-3
    )
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert is_tied == model.config.tie_word_embeddings


def test_fallbacks_are_reported_and_a_failure_changes_nothing(make_model):
    model = make_model()
    model.lm_head.weight.data[2, 5] = torch.nan
    with pytest.raises(ValueError, match=r"lm_head: element \(2, 5\)"):
        qt.quantize_(model, "q4_k")
    assert not is_packed(model.model.embed_tokens)
    with pytest.raises(ValueError, match="matches no layer"):
        qt.quantize_(model, "q4_k", skip=["lm_haed"])
    with pytest.warns(RuntimeWarning, match="down_proj and 1 more: rows of 320 .*; using iq4_nl"):
        qt.quantize_(model, "q4_k", pure=True, skip=["lm_head"])
    assert not is_packed(model.lm_head)
    assert model.model.layers[0].mlp.up_proj.weight.packed.format.name == "q4_k"


@pytest.mark.parametrize("kind", ["qwen2", "mixtral", "qwen3_moe", "gemma2", "gpt2"])
def test_no_way_of_storing_loses_anything(make_model, kind, tmp_path):
    model = qt.quantize_(make_model(kind), "q4_0")
    expected = logits(model)
    other = qt.quantize_(make_model(kind), "q8_0")
    logits(other)
    other.load_state_dict(model.state_dict())
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    saved = type(model).from_pretrained(tmp_path, attn_implementation="eager")
    for twin in (
        other.share_memory(),
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        saved,
    ):
        assert torch.equal(logits(twin), expected)
        is_tied = twin.get_output_embeddings().weight is twin.get_input_embeddings().weight
        assert is_tied == model.config.tie_word_embeddings
        assert is_packed(twin.lm_head) and not twin.lm_head.weight.requires_grad


def test_a_state_dict_keeps_the_order_of_inputs_and_its_version(linear):
    other = qt.Linear(quantjit.quantize(torch.ones(32, 192), "q8_0"), torch.zeros(32), act="f32")
    state = linear.state_dict()
    other.load_state_dict(state)
    assert torch.equal(other(torch.eye(192)), linear(torch.eye(192)))
    later = bytes(state["layout"].numpy()).replace(b'"version": 1', b'"version": 2')
    with pytest.raises(ValueError, match="upgrade quantjit"):
        other.load_state_dict(state | {"layout": torch.tensor(list(later), dtype=torch.uint8)})
    floats = torch.nn.Linear(192, 32)
    with pytest.warns(RuntimeWarning, match="holds floats"):
        other.load_state_dict(floats.state_dict())
    assert not is_packed(other) and torch.equal(other.weight, floats.weight)


@pytest.mark.parametrize("kind", ["qwen2", "qwen3_moe"])
def test_a_model_compiles_as_one_graph(make_model, kind):
    model = qt.quantize_(make_model(kind, num_hidden_layers=1), "q8_0", act="f32")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    result = compiled(IDS).logits
    assert distance(result.detach(), logits(model)) < 1e-5
    result.sum().backward()
    assert model.model.norm.weight.grad.any()


def test_products_start_no_threads_beside_torchs():
    torch.set_num_threads(3)
    linear = qt.Linear(
        quantjit.quantize(torch.randn(1024, 1024), "q8_0", context=quantjit.Context(threads=1))
    )
    x = torch.randn(64, 1024)
    torch.ones(1 << 22).sum()
    before = set(os.listdir("/proc/self/task"))
    y = linear(x)
    # Threads that earlier tests left may end at any time.
    assert set(os.listdir("/proc/self/task")) <= before
    assert distance(y, x @ expanded(linear).T) < 0.01
    torch.set_num_threads(2)
