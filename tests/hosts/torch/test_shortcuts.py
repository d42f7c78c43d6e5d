"""A packed model's faster ways give what its own code gives, and yield to whatever changes that."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import pytest
import quantjit
import quantjit.torch as qt
import torch
from conftest import IDS, distance, logits
from quantjit.torch import _attention, _ops
from torch import nn

PROMPT = IDS.repeat(1, 4)


@pytest.fixture
def gated(monkeypatch):
    """For each product, whether it had a gate."""
    calls, multiply = [], _ops.multiply

    def counted(x, weights, bias, experts, act, gate=None):
        calls.append(gate is not None)
        return multiply(x, weights, bias, experts, act, gate)

    monkeypatch.setattr(_ops, "multiply", counted)
    return calls


@pytest.fixture
def attended(monkeypatch):
    """The tokens of each call of attention."""
    calls, attention = [], _attention.attention

    def counted(q, *arguments, **options):
        calls.append(q.shape[1])
        return attention(q, *arguments, **options)

    monkeypatch.setattr(_attention, "attention", counted)
    return calls


def lossless(model):
    return qt.quantize_(copy.deepcopy(model), "f32", act="f32", pure=True)


class Gated(nn.Module):
    def __init__(self, bias=False):
        super().__init__()
        self.a, self.b = nn.Linear(64, 96, bias), nn.Linear(64, 96, bias)
        self.c, self.f = nn.Linear(96, 64), nn.SiLU()

    def forward(self, x):
        return self.c(self.a(x) * self.f(self.b(x)))


class Clamped(Gated):
    def forward(self, x):
        return self.c(self.a(x).clamp(max=1e9) * self.f(self.b(x)))


class Squared(Gated):
    def forward(self, x):
        return self.c(self.a(x) * self.f(self.b(x)) * self.a(x))


class Residual(Gated):
    def forward(self, x):
        return x + self.c(self.a(x) * self.f(self.b(x)))


@pytest.mark.parametrize("kind", ["llama", "gemma"])
def test_a_gate_and_its_up_are_one_product(make_model, kind, gated):
    model = make_model(kind)
    assert distance(logits(lossless(model)), logits(model)) < 1e-5
    assert sum(gated) == len(model.model.layers)


@pytest.mark.parametrize("kind", [Gated, Clamped, Squared, Residual])
@pytest.mark.parametrize("bias", [False, True])
@torch.no_grad()
def test_an_mlp_is_known_by_what_it_does(kind, bias, gated):
    plain, x = kind(bias), torch.randn(3, 64)
    assert distance(lossless(plain)(x), plain(x)) < 1e-5
    assert any(gated) == (kind is Gated and not bias)


@torch.no_grad()
def test_a_gate_and_its_up_may_be_stored_differently(gated):
    mlp, x = lossless(Gated()), torch.randn(300, 64)
    up = quantjit.quantize(torch.randn(96, 64), "q4_0").with_input_order(torch.randperm(64))
    gate = quantjit.quantize(torch.randn(96, 64), "q8_0").with_input_order(torch.randperm(64))
    mlp.a.weight, mlp.b.weight = qt.Linear(up).weight, qt.Linear(gate).weight
    for rows in (x[:1], x):
        assert distance(mlp(rows), mlp.c(mlp.a(rows) * mlp.f(mlp.b(rows)))) < 0.03
    assert sum(gated) == 2


def doubled(module, inputs, output):
    return 2 * output


CHANGES = {
    "hook": lambda mlp: mlp.a.register_forward_hook(doubled),
    "pre-hook": lambda mlp: mlp.b.register_forward_pre_hook(lambda _, x: 2 * x[0]),
    "activation's hook": lambda mlp: mlp.f.register_forward_hook(doubled),
    "down's hook": lambda mlp: mlp.c.register_forward_hook(doubled),
    "activation": lambda mlp: setattr(mlp, "f", nn.Tanh()),
    "wrapper": lambda mlp: setattr(mlp, "a", nn.Sequential(mlp.a, nn.Tanh())),
    "forward": lambda mlp: setattr(mlp.b, "forward", lambda x: x.repeat(1, 2)[:, :96]),
    "bias": lambda mlp: setattr(mlp.a, "bias", nn.Parameter(torch.ones(96))),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_later_change_of_an_mlp_counts(change):
    plain, x = Gated(), torch.randn(3, 64)
    packed = lossless(plain)
    before = packed(x)
    for mlp in (plain, packed):
        CHANGES[change](mlp)
    assert distance(packed(x), plain(x)) < 1e-5 < distance(packed(x), before)


@torch.no_grad()
def test_a_hook_on_all_modules_sees_each():
    packed, seen = lossless(Gated()), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        packed(torch.randn(3, 64))
    assert set(seen) == set(packed.modules())


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "gpt2"])
@pytest.mark.parametrize("padding", [0, 3])
@torch.no_grad()
def test_only_a_packed_models_prompt_attends_on_the_kernels(make_model, kind, padding, attended):
    plain = make_model(kind)
    plain.set_attn_implementation("sdpa")
    packed, mask = lossless(plain), torch.ones_like(PROMPT)
    mask[0, :padding] = 0
    actual = packed(PROMPT, attention_mask=mask).logits
    assert attended.count(PROMPT.shape[1]) == plain.config.num_hidden_layers
    attended.clear()
    for model in (plain, packed.dequantize()):
        assert distance(actual, model(PROMPT, attention_mask=mask).logits) < 1e-5
    assert not attended


def test_gradients_are_left_to_torch(make_model, gated, attended):
    plain = make_model()
    plain.set_attn_implementation("sdpa")
    gradients = []
    for model in (plain, lossless(plain)):
        model(PROMPT, labels=PROMPT).loss.backward()
        gradients.append(model.model.layers[0].input_layernorm.weight.grad)
    assert distance(*gradients) < 1e-4
    assert not any(gated) and not attended


def test_a_model_is_freed_with_its_last_reference(make_model):
    model = lossless(make_model())
    gc.collect()
    logits(model)
    mlp = weakref.ref(model.model.layers[0].mlp)
    del model
    assert mlp() is None


def test_a_pickled_model_has_them_in_a_new_process(make_model):
    code = (
        "import pickle, sys; mlp = pickle.load(sys.stdin.buffer); "
        "print(hasattr(type(mlp).forward, '__wrapped__'))"
    )
    stored = pickle.dumps(lossless(make_model()).model.layers[0].mlp)
    result = subprocess.run([sys.executable, "-c", code], input=stored, capture_output=True)
    assert result.stdout.strip() == b"True", result.stderr
