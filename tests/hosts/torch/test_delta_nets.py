import copy

import pytest
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, SMALL, distance
from quantjit.torch import _recurrent

DELTA = SMALL | {"layer_types": ["linear_attention", "full_attention"], "pad_token_id": None}
DELTA |= {"linear_key_head_dim": 32, "linear_value_head_dim": 16}
DELTA |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
EXPERTS |= {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}


@pytest.fixture(params=["qwen3_5_text", "qwen3_5_moe_text", "qwen3_next"])
def models(request):
    """One in floats, and one that is packed without loss."""
    torch.manual_seed(3)
    sizes = DELTA | ({} if request.param == "qwen3_5_text" else EXPERTS)
    config = transformers.AutoConfig.for_model(request.param, **sizes)
    plain = transformers.AutoModelForCausalLM.from_config(config).eval()
    plain.model.layers[0].linear_attn.A_log.data.uniform_(-4, 0)  # so that it remembers
    packed = copy.deepcopy(plain)
    qt.quantize_(packed, "f32", act="f32", pure=True)
    return plain, packed


@pytest.fixture
def calls(monkeypatch):
    names = []

    def counted(function):
        return lambda *arguments, **options: (
            names.append(function.__name__) or function(*arguments, **options)
        )

    for name in ("delta_rule", "convolve"):
        monkeypatch.setattr(_recurrent, name, counted(getattr(_recurrent, name)))
    return names


def logits_in_parts(model):
    cache = transformers.DynamicCache(config=model.config)
    parts = IDS.split([5, 1, 4, 1], dim=1)
    return torch.cat([model(part, cache=cache).logits for part in parts], 1)


@torch.no_grad()
def test_only_a_packed_model_runs_on_the_kernels(models, calls):
    plain, packed = models
    actual = logits_in_parts(packed)
    assert (calls.count("delta_rule"), calls.count("convolve")) == (4, 2)
    calls.clear()
    assert distance(actual, logits_in_parts(plain)) < 1e-5
    assert not calls


def test_gradients_are_left_to_torch(models, calls):
    gradients = []
    for model in models:
        model(IDS).logits.square().sum().backward()
        gradients.append(model.model.layers[0].linear_attn.conv1d.weight.grad)
    assert distance(*gradients) < 1e-4
    assert not calls
