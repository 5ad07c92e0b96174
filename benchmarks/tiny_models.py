"""Tiny models, and a run of each: one step of AdamW, and four tokens if it generates."""

import torch

SIZE = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
GPT2 = {"n_embd": 16, "n_layer": 2, "n_head": 2, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "dropout_rate": 0.0}


def models():
    """Yields each one's name, the model, and its inputs."""
    import transformers as hf

    torch.manual_seed(0)
    ids = torch.randint(3, 50, (2, 6))
    text = {"input_ids": ids, "labels": ids}
    images = {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.tensor([0, 1, 1, 0])}
    resnet = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    yield "Llama", hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=50, num_key_value_heads=1, **SIZE)), text
    yield "GPT-2", hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, bos_token_id=1, eos_token_id=2, **GPT2)), text
    yield "BERT", hf.BertForMaskedLM(hf.BertConfig(vocab_size=50, **SIZE, **NO_DROPOUT)), text
    yield "T5", hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=50, decoder_start_token_id=0, **T5)), text
    yield "ViT", hf.ViTForImageClassification(hf.ViTConfig(image_size=32, patch_size=8, **SIZE, **NO_DROPOUT)), images
    yield "ResNet", hf.ResNetForImageClassification(resnet), images
    yield "LSTM", torch.nn.LSTM(4, 6, 2), {"input": torch.randn(5, 2, 4)}


def run(model, inputs):
    """The loss, the gradients, and any tokens."""
    optimizer = torch.optim.AdamW(model.train().parameters())
    out = model(**inputs)
    loss = out[0].square().mean() if isinstance(out, tuple) else out.loss
    loss.backward()
    optimizer.step()
    results = [loss.detach(), *(p.grad for p in model.parameters() if p.grad is not None)]
    if "input_ids" in inputs and model.can_generate():
        results.append(model.eval().generate(inputs["input_ids"], max_new_tokens=4, do_sample=False, pad_token_id=0))
    return results
