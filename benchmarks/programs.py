"""Programs that know nothing of pyboost. Each sets itself up, and returns a step to time, which returns a tensor."""

import importlib
from collections.abc import Callable
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[], Tensor]


def _transformers() -> ModuleType:
    return importlib.import_module("transformers")  # It takes seconds, and each measurement is a new process.


def _training(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        return value

    return step


def _classifying(config: object, batch: int) -> Step:
    model = _transformers().AutoModelForImageClassification.from_config(config).eval()
    images = torch.randn(batch, 3, 224, 224)
    return torch.no_grad()(lambda: model(images).logits)


def resnet_50() -> Step:
    """ResNet-50, 16 images"""
    return _classifying(_transformers().ResNetConfig(), 16)


def resnet_50_alone() -> Step:
    """ResNet-50, one image"""
    return _classifying(_transformers().ResNetConfig(), 1)


def convnext() -> Step:
    """ConvNeXt-T, 8 images"""
    return _classifying(_transformers().ConvNextConfig(), 8)


def mobilenet_training() -> Step:
    """MobileNetV2, training on 16 images"""
    model = _transformers().MobileNetV2ForImageClassification(_transformers().MobileNetV2Config())
    images, labels = torch.randn(16, 3, 224, 224), torch.randint(2, (16,))
    return _training(model, lambda: model(images, labels=labels).loss)


def bert() -> Step:
    """BERT, 4 layers, 8 x 256 tokens"""
    model = _transformers().BertModel(_transformers().BertConfig(num_hidden_layers=4)).eval()
    tokens = torch.randint(1000, (8, 256))
    return torch.no_grad()(lambda: model(tokens).pooler_output)


def sharpening() -> Step:
    """Resize and sharpen 8 HD frames"""
    frames = torch.randint(256, (8, 3, 720, 1280), dtype=torch.uint8)

    def step() -> Tensor:
        light = F.interpolate((frames / 255) ** 2, scale_factor=1.5, mode="bilinear")
        blurred = F.avg_pool2d(F.pad(light, (1, 1, 1, 1), mode="reflect"), 3, 1)
        return ((light + 0.5 * (light - blurred)).clamp(0, 1).sqrt() * 255).to(torch.uint8)

    return step


def heat() -> Step:
    """Heat equation, 3,000 x 3,000"""
    start = torch.rand(3000, 3000)

    def step() -> Tensor:
        u = start
        for _ in range(3):
            u = u + 0.2 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u)
        return u

    return step


def k_means() -> Step:
    """k-means, 100,000 points"""
    points = torch.randn(100_000, 16)

    def step() -> Tensor:
        centres = points[:24]
        for _ in range(2):
            members = F.one_hot((points[:, None] - centres).square().sum(2).argmin(1)).float()
            centres = members.T @ points / members.sum(0)[:, None]
        return centres

    return step


def _mlp(width: int, batch: int, steps: int) -> Step:
    model = nn.Sequential(nn.Linear(20, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4))
    x, y = torch.randn(batch, 20), torch.randint(4, (batch,))
    step = _training(model, lambda: F.cross_entropy(model(x), y))
    return lambda: torch.stack([step().detach() for _ in range(steps)])


def wide_mlp() -> Step:
    """MLP training, width 512, batch 256"""
    return _mlp(512, 256, 30)


def small_mlp() -> Step:
    """MLP training, width 64, batch 32"""
    return _mlp(64, 32, 200)


PROGRAMS = [
    *(resnet_50, resnet_50_alone, convnext, mobilenet_training, bert),
    *(sharpening, heat, k_means, wide_mlp, small_mlp),
]
