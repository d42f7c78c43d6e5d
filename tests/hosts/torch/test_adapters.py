"""PEFT on packed models."""

import copy

import peft
import pytest
import quantjit.torch as qt
import torch
from conftest import IDS, distance, is_packed, logits

pytestmark = pytest.mark.filterwarnings("error:.*expands")
CONFIGS = {
    "lora": peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"),
    "ia3": peft.IA3Config(task_type="CAUSAL_LM"),
    "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


def pack(model):
    return qt.quantize_(model, "q8_0", act="f32", pure=True)


def adapted(model, kind):
    torch.manual_seed(3)
    return peft.get_peft_model(model, copy.deepcopy(CONFIGS[kind]))


def train(model):
    optimizer = torch.optim.SGD([own for own in model.parameters() if own.requires_grad], 0.1)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        (loss := model(IDS, labels=IDS).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("packs_first", [True, False])
def test_an_adapter_trains_as_on_floats_and_loads_again(make_model, kind, packs_first, tmp_path):
    model = adapted(pack(make_model()), kind) if packs_first else pack(adapted(make_model(), kind))
    reference = adapted(pack(make_model()).dequantize(), kind)
    if kind == "prompt":  # It starts from rows of the embedding, or from none.
        reference.prompt_encoder.load_state_dict(model.prompt_encoder.state_dict())
    losses = train(model)
    assert losses[-1] < losses[0] and losses == pytest.approx(train(reference), rel=1e-4)
    assert is_packed(model.get_base_model().model.layers[0].self_attn.v_proj)

    model.save_pretrained(tmp_path)
    again = peft.PeftModel.from_pretrained(pack(make_model()), tmp_path)
    assert torch.equal(logits(again), logits(model))


@pytest.mark.parametrize("packs_first", [True, False])
def test_transformers_loads_and_saves_an_adapter(make_model, packs_first, tmp_path):
    trained = adapted(pack(make_model()), "lora")
    train(trained)
    trained.save_pretrained(tmp_path / "adapter")
    model = make_model()
    if packs_first:
        pack(model).save_pretrained(tmp_path / "base")
        model = qt.from_pretrained(tmp_path / "base", attn_implementation="eager")
    model.load_adapter(str(tmp_path / "adapter"))
    assert torch.equal(logits(model if packs_first else pack(model)), logits(trained))
    model.save_pretrained(tmp_path / "again")
    again = peft.PeftModel.from_pretrained(pack(make_model()), tmp_path / "again")
    assert torch.equal(logits(again), logits(trained))


def test_an_adapter_merges_into_floats(make_model):
    model = adapted(pack(make_model()), "lora")
    train(model)
    expected = logits(model)
    with pytest.raises(ValueError, match=r"call model\.dequantize\(\) first"):
        model.merge_and_unload()
    model.dequantize()
    assert distance(logits(model.merge_and_unload()), expected) < 1e-4
