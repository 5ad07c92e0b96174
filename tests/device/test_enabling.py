"""Enabling happens once in a process, so most of this runs in fresh ones."""

import re

import pytest
import torch
from processes import ROOT, run_source

import pyboost as pb
from pyboost.devices.torch_bridge import copies, patches

PLUGINS = {
    "good": "class Device(Opaque): name = 'good'",
    "crashes": "raise OSError('no driver')",
    "misnamed": "class Device(Opaque): name = 'other'",
    "hollow": "class Device(pb.Device): name = 'hollow'",
    "unrelated": "class Device: name = 'unrelated'",
}


@pytest.fixture
def plugins(tmp_path):
    metadata = tmp_path / "plugins-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1\n")
    points = "".join(f"{name} = plugin_{name}:Device\n" for name in PLUGINS)
    (metadata / "entry_points.txt").write_text(f"[pyboost.devices]\n{points}")
    for name, source in PLUGINS.items():
        (tmp_path / f"plugin_{name}.py").write_text(f"import pyboost as pb\nfrom opaque_device import Opaque\n{source}")
    return tmp_path


def test_one_device_per_process(npu):
    assert pb.enable_device("npusim") == pb.enable_device("Ascend") == npu
    with pytest.raises(pb.PyboostError, match="did you mean 'npusim'"):
        pb.enable_device("npusm")

    from opaque_device import Opaque

    with pytest.raises(RuntimeError, match=r"'npusim' already holds PrivateUse1.*a process of its own"):
        pb.enable_device(Opaque)


def test_refusals_change_nothing_and_enabling_then_works(plugins):
    run_source(
        """
        import concurrent.futures, multiprocessing, os, sys
        from unittest import mock
        import pytest, torch
        import pyboost as pb
        from opaque_device import Opaque

        def refused(device, message):
            with pytest.raises(pb.PyboostError, match=message):
                pb.enable_device(device)
            assert torch._C._get_privateuse1_backend_name() == "privateuseone"
            assert pb.mul(torch.ones(1), 2).item() == 2

        def gradient(device):
            x = torch.ones(1, device=device, requires_grad=True)
            (x * 3).sum().backward()
            assert x.grad.item() == 3

        with mock.patch.dict(vars(torch._C)):
            del torch._C._acc
            refused("npusim", "lacks torch._C._acc")
        with pytest.raises(pb.PyboostError, match="call pb.enable_device..npusim.. first"):
            pb.empty(1, device="Ascend")
        assert not [name for name in sys.modules if name.startswith(("plugin_", "pyboost.npusim"))]
        refused("crashes", "'crashes' .* failed to import: OSError: no driver")
        refused("misnamed", "has name = 'other'")
        refused("hollow", "failed to start: TypeError: .*allocate")
        refused("unrelated", "not a subclass of pyboost.Device")
        for name in ("cuda", "sum", "gpu2"):
            refused(type("Named", (Opaque,), {"name": name}), "cannot name a device")
        os.environ["PYBOOST_FALLBACK"] = "aten::neg=eror"
        refused("good", "PYBOOST_FALLBACK.*did you mean 'error'")

        os.environ["PYBOOST_FALLBACK"] = "aten::neg=error, allow"
        gradient("cpu")
        device = pb.enable_device("good")
        gradient(device)
        concurrent.futures.ThreadPoolExecutor(1).submit(gradient, device).result()
        child = multiprocessing.get_context("fork").Process(target=gradient, args=("cpu",))
        child.start()
        child.join(60)
        assert child.exitcode == 0
        with pytest.raises(pb.PyboostError, match="aten::neg: would fall back"):
            -torch.ones(1, device=device)
        x = torch.ones(100, device=device)
        with pb.profile() as profile:
            pb.tile(x, 2)
        assert [(e.op, e.route, e.bytes_copied) for e in profile.events] == [("Tile", "fallback", 1200)]
        """,
        path=[plugins],
    )


@pytest.mark.parametrize(
    "gpu",
    ["cuda", *(pytest.param(other, marks=pytest.mark.sweep) for other in ("xpu", "backends.mps", None))],
)
def test_beside_a_gpu_it_works_with_one_warning(gpu):
    run_source(f"""
        import warnings, torch, pyboost as pb
        from unittest import mock

        for backend in "cuda", "xpu", "backends.mps":
            mock.patch(f"torch.{{backend}}.is_available", return_value=backend == {gpu!r}).start()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            npu = pb.enable_device("npusim")
            pb.enable_device("npusim")
        assert len(caught) == {int(gpu is not None)}
        for warning in caught:
            assert "accelerator" in str(warning.message) and "backward" in str(warning.message)
            assert warning.filename == "<string>"
        x = torch.arange(3.0, device=npu, requires_grad=True)
        pb.tile(x * x, 2).sum().backward()
        assert x.grad.tolist() == [0, 4, 8]
        """)


@pytest.mark.parametrize("core", ["compiled", pytest.param("python", marks=pytest.mark.sweep)])
def test_beside_a_gpu_a_forked_child_can_run_backward(core):
    """To torch's engine a GPU is a guard that counts a device, so the CPU's guard in CUDA's place will do."""
    run_source(
        """
        import ctypes, multiprocessing, os, torch, pyboost as pb

        c10 = ctypes.CDLL(next(line.split()[-1] for line in open("/proc/self/maps") if "libc10.so" in line))
        guards = (ctypes.c_void_p * 2).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
        guards[1] = guards[0]
        torch.cuda.is_available = lambda: True

        def gradient(device):
            x = torch.ones(1, device=device, requires_grad=True)
            (x * 3).sum().backward()
            assert x.grad.item() == 3

        before = dict(os.environ)
        npu = pb.enable_device("npusim")
        assert os.environ == before
        for device in "cpu", npu:
            (child := multiprocessing.get_context("fork").Process(target=gradient, args=(device,))).start()
            child.join(60)
            assert child.exitcode == 0
        gradient(npu)
        """,
        PYBOOST_CORE=core,
    )


class OnAGpu:
    """Stands in for a tensor of a third device, which exchanges data with the CPU alone."""

    device, is_cpu = torch.device("cuda", 0), False

    def __init__(self, values):
        self.values = values

    def cpu(self):
        return self.values

    def copy_(self, source):
        assert source.is_cpu
        self.values.copy_(source)


def test_copies_to_and_from_a_gpu_go_through_the_host(npu):
    x, elsewhere = torch.zeros(2, device=npu), OnAGpu(torch.tensor([1.0, 2.0]))
    copies.copy_from(elsewhere, x)
    copies.copy_from(x * 2, elsewhere)
    assert (x.tolist(), elsewhere.values.tolist()) == ([1, 2], [2, 4])


def test_importing_changes_nothing_and_another_backend_is_respected():
    run_source("""
        import pytest, torch

        def state():
            owners = (torch, torch.Tensor, torch.UntypedStorage, torch.autograd.Variable, torch.accelerator)
            names = [{name: id(value) for name, value in vars(owner).items()} for owner in owners]
            kernels = [{*torch._C._dispatch_get_registrations_for_dispatch_key(key)} for key in ("CPU", "PrivateUse1")]
            return names, kernels, torch.get_rng_state().tolist(), torch._C._get_privateuse1_backend_name()

        before = state()
        import pyboost as pb, pyboost.distributed, pyboost.npusim
        assert state() == before

        torch.utils.rename_privateuse1_backend("theirs")
        with pytest.raises(pb.PyboostError, match="'theirs' already holds PrivateUse1"):
            pb.enable_device("npusim")
        """)


@pytest.mark.parametrize("core", ["compiled", "python"])
def test_enabling_replaces_the_listed_names_and_no_others(core):
    run_source(
        r"""
        import _signal, pkgutil, sys, torch, pyboost as pb
        from pyboost.devices.torch_bridge import patches
        from pyboost.dispatcher.compiled import load

        modules = [module for name, module in sys.modules.copy().items() if name.partition(".")[0] == "torch"]
        classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]

        def names():
            owners = *modules, *classes, sys, _signal
            return {(id(owner), name): value for owner in owners for name, value in vars(owner).items()}

        torch.ops.c10d  # torch keeps a namespace once it has been looked up.
        before = names()
        pb.enable_device("npusim")
        changed = {key for key, value in names().items() if key not in before or before[key] is not value}
        changed -= {key for key, value in names().items() if key not in before and type(value) is type(sys)}  # imports

        paths = [*patches.always("npusim"), *(() if load.core else patches.unless_compiled("npusim"))]
        listed = {(id(pkgutil.resolve_name(owner)), name) for owner, _, name in (p.rpartition(".") for p in paths)}
        by_torch = {"_privateuse1_backend_name", "name", "__repr__", "__str__"}  # as it names the device
        by_python = {"__annotations__", "__warningregistry__"}
        others = {name for _, name in changed - listed if "npusim" not in name.lower()} - by_torch - by_python
        assert listed <= changed and not others, (listed - changed, others)
        """,
        PYBOOST_CORE=core,
    )


def test_the_docs_have_the_same_list(npu):
    section = (ROOT / "docs/accelerator.md").read_text().partition("## What enabling replaces")[2].partition("\n## ")[0]
    documented = {"Always": set(), "No core": set()}
    for owner, names, when in re.findall(r"^\| `([\w.]+)` \| (.*?) \| (Always|No core) \|", section, re.MULTILINE):
        documented[when].update(f"{owner}.{name}" for name in re.findall(r"`(\w+)`", names))
    assert documented == {"Always": {*patches.always("npusim")}, "No core": {*patches.unless_compiled("npusim")}}
    assert all(f"`{name}`" in section for name in patches.CPU_KERNELS_UNLESS_COMPILED)
