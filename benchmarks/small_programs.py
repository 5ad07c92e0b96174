"""Programs of small tensors that know nothing of pyboost. Each sets itself up, and returns a step to time.

Each passes through `hot` what its author would give to `torch.compile`, and imports its own library, since that takes
seconds and each measurement is a new process.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from programs import Step
from torch import Tensor, nn

Hot = Callable[[Callable], Callable]


def _flat(*tensors: Tensor) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1).double() for tensor in tensors])


def _fitting(model: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float = 1e-3) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), rate)

    def step() -> Tensor:
        losses = []
        for _ in range(steps):
            optimizer.zero_grad()
            (value := loss()).backward()
            optimizer.step()
            losses.append(value.item())
        return _flat(torch.tensor(losses), *model.parameters())

    return step


def llama_generate(hot: Hot) -> Step:
    """transformers: greedy decoding, tiny Llama"""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4}
    config = LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, eos_token_id=None, pad_token_id=0)
    model, ids = LlamaForCausalLM(config).eval(), torch.arange(1, 9)[None]
    model.forward = hot(model.forward)
    options = {"max_new_tokens": 48, "do_sample": False, "return_dict_in_generate": True, "output_logits": True}

    def step() -> Tensor:
        out = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
        return _flat(out.sequences, *out.logits)

    return step


def ppo_cartpole(hot: Hot) -> Step:
    """stable-baselines3: PPO on CartPole"""
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=256, seed=0, device="cpu")
    policy = model.policy
    policy.forward, policy.evaluate_actions = hot(policy.forward), hot(policy.evaluate_actions)
    return lambda: _flat(*model.learn(256).policy.parameters())


def ode_solve(hot: Hot) -> Step:
    """torchdiffeq: dopri5 on Lotka-Volterra"""
    from torchdiffeq import odeint

    @hot
    def slope(t: Tensor, y: Tensor) -> Tensor:
        prey, predators = y[0], y[1]
        return torch.stack([1.5 * prey - prey * predators, prey * predators - 3.0 * predators])

    return torch.no_grad()(lambda: odeint(slope, torch.tensor([1.0, 1.0]), torch.linspace(0, 15, 100)))


def pyro_svi(hot: Hot) -> Step:
    """pyro: variational linear regression"""
    import pyro
    import pyro.distributions as dist
    from pyro.infer import SVI, Trace_ELBO, autoguide

    x = torch.randn(100, 3)
    y = x @ torch.tensor([1.0, -2.0, 0.5]) + 0.1 * torch.randn(100)

    def model() -> None:
        weight = pyro.sample("weight", dist.Normal(torch.zeros(3), 1.0).to_event(1))
        bias = pyro.sample("bias", dist.Normal(0.0, 10.0))
        sigma = pyro.sample("sigma", dist.HalfNormal(1.0))
        with pyro.plate("data", 100):
            pyro.sample("y", dist.Normal(x @ weight + bias, sigma), obs=y)

    update = hot(SVI(model, autoguide.AutoNormal(model), pyro.optim.Adam({"lr": 0.02}), Trace_ELBO()).step)
    return lambda: torch.tensor([update() for _ in range(40)], dtype=torch.float64)


def mlp_adam(hot: Hot) -> Step:
    """torch.nn: an MLP with Adam, batch 32"""
    x, y = torch.randn(512, 20), torch.randint(0, 4, (512,))
    net = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
    optimizer, criterion = torch.optim.Adam(net.parameters(), 1e-3), nn.CrossEntropyLoss()

    @hot
    def update(batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = criterion(net(x[batch]), y[batch])
        loss.backward()
        optimizer.step()
        return loss

    def step() -> Tensor:
        losses = [update(batch).item() for _ in range(12) for batch in torch.randperm(512).split(32)]
        return _flat(torch.tensor(losses), *net.parameters())

    return step


def lstm_cell(hot: Hot) -> Step:
    """torch.nn: an LSTMCell through time"""
    cell, head = nn.LSTMCell(1, 32), nn.Linear(32, 1)
    parameters = [*cell.parameters(), *head.parameters()]
    optimizer = torch.optim.RMSprop(parameters, 1e-3)
    wave = torch.sin(torch.arange(51.0) / 5 + torch.rand(8, 1) * 6)

    @hot
    def loss() -> Tensor:
        state, outputs = None, []
        for time in range(50):
            state = cell(wave[:, time : time + 1], state)
            outputs.append(head(state[0]))
        return F.mse_loss(torch.cat(outputs, 1), wave[:, 1:])

    def step() -> Tensor:
        for _ in range(10):
            optimizer.zero_grad()
            loss().backward()
            nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
        return _flat(*parameters)

    return step


def gaussian_process(hot: Hot) -> Step:
    """gpytorch: an exact GP on 50 points"""
    import gpytorch

    class Regression(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            self.covariance = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

        def forward(self, points: Tensor) -> object:
            return gpytorch.distributions.MultivariateNormal(self.mean(points), self.covariance(points))

    x = torch.linspace(0, 1, 50)
    y = torch.sin(x * 6) + 0.2 * torch.randn(50)
    model = Regression().train()
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    return _fitting(model, hot(lambda: -evidence(model(x), y)), 40, rate=0.05)


def neural_sde(hot: Hot) -> Step:
    """torchsde: training a neural SDE"""
    import torchsde

    class Equation(nn.Module):
        noise_type, sde_type = "diagonal", "ito"

        def __init__(self) -> None:
            super().__init__()
            self.drift = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 3))
            self.diffusion = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid())

        @hot
        def f(self, t: Tensor, y: Tensor) -> Tensor:
            return self.drift(y)

        @hot
        def g(self, t: Tensor, y: Tensor) -> Tensor:
            return 0.3 * self.diffusion(y)

    model, start, times = Equation(), torch.randn(32, 3), torch.linspace(0, 1, 11)

    def loss() -> Tensor:
        noise = torchsde.BrownianInterval(0.0, 1.0, size=start.shape, entropy=int(torch.randint(1 << 30, ())))
        paths = torchsde.sdeint(model, start, times, bm=noise, method="euler", dt=0.02)
        return F.mse_loss(paths, start * torch.exp(-times)[:, None, None])

    return _fitting(model, loss, 4)


def augmentation(hot: Hot) -> Step:
    """kornia: augmenting 4 images of 32 x 32"""
    import kornia.augmentation as K

    pipeline = K.AugmentationSequential(
        K.RandomHorizontalFlip(),
        K.RandomAffine(15, translate=(0.1, 0.1), scale=(0.9, 1.1), p=1),
        K.ColorJiggle(0.2, 0.2, 0.2, 0.1, p=1),
        K.RandomErasing(),
        K.Normalize(torch.tensor([0.49, 0.48, 0.45]), torch.tensor([0.25, 0.24, 0.26])),
    )
    augment, batches = hot(pipeline), torch.rand(48, 3, 32, 32).split(4)
    return lambda: torch.cat([augment(batch) for batch in batches])


def spiking_network(hot: Hot) -> Step:
    """snntorch: training leaky neurons, 25 ticks"""
    import snntorch
    from snntorch import functional, spikegen

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.fc1, self.lif1 = nn.Linear(64, 64), snntorch.Leaky(beta=0.9)
            self.fc2, self.lif2 = nn.Linear(64, 10), snntorch.Leaky(beta=0.9)

        def forward(self, spikes: Tensor) -> Tensor:
            mem1, mem2, record = self.lif1.reset_mem(), self.lif2.reset_mem(), []
            for tick in spikes:
                hidden, mem1 = self.lif1(self.fc1(tick), mem1)
                out, mem2 = self.lif2(self.fc2(hidden), mem2)
                record.append(out)
            return torch.stack(record)

    model, criterion = Network(), functional.ce_rate_loss()
    x, y, forward = torch.rand(16, 64), torch.randint(10, (16,)), hot(model)
    return _fitting(model, lambda: criterion(forward(spikegen.rate(x, num_steps=25)), y), 6)


def real_nvp(hot: Hot) -> Step:
    """normflows: training Real NVP, 8 layers"""
    import normflows as nf

    flows = []
    for _ in range(8):
        flows += [
            nf.flows.AffineCouplingBlock(nf.nets.MLP([1, 32, 32, 2], init_zeros=True)),
            nf.flows.Permute(2, "swap"),
        ]
    model = nf.NormalizingFlow(nf.distributions.DiagGaussian(2), flows)
    target, divergence = nf.distributions.TwoMoons(), hot(model.forward_kld)
    return _fitting(model, lambda: divergence(target.sample(64)), 12)


def crf_tagger(hot: Hot) -> Step:
    """pytorch-crf: training a tagger, and Viterbi"""
    from torchcrf import CRF

    emitter, crf = nn.Sequential(nn.Embedding(200, 32), nn.Linear(32, 9)), CRF(9, batch_first=True)
    words, tags = torch.randint(200, (8, 30)), torch.randint(9, (8, 30))
    mask = torch.arange(30) < torch.randint(10, 31, (8, 1))
    train = _fitting(nn.ModuleList([emitter, crf]), hot(lambda: -crf(emitter(words), tags, mask, "mean")), 8)

    def step() -> Tensor:
        trained = train()
        with torch.no_grad():
            return _flat(trained, *map(torch.tensor, crf.decode(emitter(words), mask)))

    return step


def tiny_decoder(hot: Hot) -> Step:
    """x-transformers: training a tiny decoder"""
    from x_transformers import AutoregressiveWrapper, Decoder, TransformerWrapper

    layers = Decoder(dim=32, depth=2, heads=2, attn_dim_head=32, rotary_pos_emb=True, rotary_emb_dim=32, ff_glu=True)
    model = AutoregressiveWrapper(TransformerWrapper(num_tokens=64, max_seq_len=16, attn_layers=layers))
    tokens = torch.randint(1, 64, (4, 17))
    return _fitting(model, hot(lambda: model(tokens)), 14)


def karate_club(hot: Hot) -> Step:
    """torch_geometric: GCN and GAT on 34 nodes"""
    from torch_geometric.datasets import KarateClub
    from torch_geometric.nn import GATConv, GCNConv

    graph, layers = KarateClub()[0], nn.ModuleList([GCNConv(34, 16), GATConv(16, 8, heads=2), GCNConv(16, 4)])

    @hot
    def loss() -> Tensor:
        x = graph.x
        for layer in layers[:-1]:
            x = F.dropout(layer(x, graph.edge_index).relu(), 0.2)
        return F.cross_entropy(layers[-1](x, graph.edge_index)[graph.train_mask], graph.y[graph.train_mask])

    return _fitting(layers, loss, 30, rate=0.01)


TUNED = [llama_generate, ppo_cartpole, ode_solve, pyro_svi, mlp_adam, lstm_cell]
# These say what a stranger's program would gain only as long as nobody chooses ops from their profiles.
NOT_TUNED = [
    *(gaussian_process, neural_sde, augmentation, spiking_network),
    *(real_nvp, crf_tagger, tiny_decoder, karate_club),
]
