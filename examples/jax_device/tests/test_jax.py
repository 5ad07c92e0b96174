import copy
import gc

import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F
import transformers
from pyboost_jax import Jax

import pyboost as pb

DEVICE = pb.enable_device(Jax)
each_mode = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


@pytest.fixture(autouse=True)
def no_fallback():
    with pb.fallback_policy("error"), pb.fallback_policy("error", "aten::copy_"):
        yield


@each_mode
@torch.no_grad()
def test_a_pretrained_model_generates_the_cpus_tokens(compiled):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")("A dispatcher is a").input_ids

    def generate(model, place):
        ids = torch.tensor([prompt + [0] * 6]).to(place)  # Padded, so that there is one shape to compile for.
        for end in range(len(prompt), ids.shape[1]):
            ids[0, end] = model(ids, use_cache=False).logits[0, end - 1].argmax()
        return ids.tolist()

    expected = generate(model, "cpu")
    model.to(DEVICE)
    with pb.profile(keep_events=False) as profile:
        assert generate(torch.compile(model) if compiled else model, DEVICE) == expected
    assert any(row.op == "compiled graph" for row in profile.rows()) == compiled


@torch.no_grad()
def test_a_bfloat16_model_widens_no_weight():
    model = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=torch.bfloat16)
    model.model.layers = model.model.layers[:4]  # The others would only repeat their calls.
    model.config.num_hidden_layers, ids = 4, torch.tensor([[504, 3575, 282]])
    expected = model(ids).logits
    model.to(DEVICE)
    gc.collect()  # Or the models of other tests would count in the peak.
    torch.accelerator.reset_peak_memory_stats()
    found = model.generate(ids.to(DEVICE), max_new_tokens=2, output_logits=True, return_dict_in_generate=True)
    rise = torch.accelerator.max_memory_allocated() - torch.accelerator.memory_allocated()
    assert rise < model.model.layers[0].mlp.up_proj.weight.nbytes
    torch.testing.assert_close(found.logits[0].cpu(), expected[:, -1].float(), rtol=0, atol=0.05 * expected.abs().max())


@each_mode
def test_a_small_model_trains_as_on_the_cpu(compiled):
    def train(model, forward, ids):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
        for _ in range(3):
            optimizer.zero_grad()
            (loss := forward(ids, labels=ids).loss).backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, list(model.parameters())

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=16, **sizes))
    ids, moved = torch.randint(16, (2, 8)), copy.deepcopy(model).to(DEVICE)
    found = train(moved, torch.compile(moved) if compiled else moved, ids.to(DEVICE))
    torch.testing.assert_close(found, train(model, model, ids), check_device=False, rtol=1e-3, atol=1e-5)
    assert found[0][-1] < found[0][0]


def test_a_compiled_graph_draws_anew_and_checks_its_indices():
    table, good, bad = (t.to(DEVICE) for t in (torch.ones(3, 64), torch.tensor([2]), torch.tensor([3])))
    function = torch.compile(lambda ids: F.dropout(F.embedding(ids, table)))
    assert function(good).tolist() != function(good).tolist()
    with pytest.raises(IndexError, match=r"aten::index_select: .* from 0 to 2"):
        function(bad)


def test_an_array_becomes_a_tensor_with_no_copy():
    array = jnp.arange(4, dtype=jnp.bfloat16)
    assert Jax.as_array(tensor := Jax.as_tensor(array)) is array
    assert torch.equal(tensor.cpu(), torch.arange(4).bfloat16())
