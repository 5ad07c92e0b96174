"""`python models.py` trains tiny models on opaque memory with only the primitives, and prints the name of each."""

import copy

import primitive_kernels
import tiny_models
import torch
import transformers as hf


def other_models():
    """Each needs ops that the benchmark's models do not."""
    ids = torch.randint(3, 50, (2, 8))
    text = {"input_ids": ids, "labels": ids}
    images = {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.tensor([0, 1, 1, 0])}
    size = {**tiny_models.SIZE, "vocab_size": 50, "num_key_value_heads": 1, "head_dim": 8}
    yield "Gemma 2", hf.Gemma2ForCausalLM(hf.Gemma2Config(sliding_window=4, **size)), text
    llama4 = hf.Llama4TextConfig(intermediate_size_mlp=16, num_local_experts=2, **size)
    yield "Llama 4", hf.Llama4ForCausalLM(llama4), text
    yield "Mixtral", hf.MixtralForCausalLM(hf.MixtralConfig(num_local_experts=4, **size)), text
    yield "Mamba", hf.MambaForCausalLM(hf.MambaConfig(vocab_size=50, hidden_size=8, num_hidden_layers=1)), text
    swin = hf.SwinConfig(image_size=32, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4, drop_path_rate=0.0)
    yield "Swin", hf.SwinForImageClassification(swin), images
    convnext = hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 8], depths=[1, 1])
    yield "ConvNeXt", hf.ConvNextForImageClassification(convnext), images


def main():
    torch.set_num_threads(1)
    device = primitive_kernels.enable()
    for name, model, inputs in *tiny_models.models(), *other_models():
        moved = copy.deepcopy(model).to(device), {key: value.to(device) for key, value in inputs.items()}
        # torch's own grouped product reads where each of the four experts' tokens end.
        with primitive_kernels.staying_on(device, most_read=16 if name == "Mixtral" else 8):
            found = tiny_models.run(*moved)
        torch.testing.assert_close(found, tiny_models.run(model, inputs), check_device=False, rtol=1e-3, atol=1e-5)
        print(name, flush=True)


if __name__ == "__main__":
    main()
