"""The dense cases of `fieldwright bench` in PyTorch.

Usage: torch_cases.py MODE CASE...

MODE is `default`, `strict` (no TF32) or `compiled` (torch.compile, and on a GPU bfloat16 autocast
and cuDNN's own tuning). Images are timed with their channels last and first, and the faster counts.
"""

import sys
from collections.abc import Callable, Sequence

import torch
from timing import report, split
from torch import Tensor, nn
from torch.nn import functional
from torch_networks import DiT, UNet, modulated

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
NAME = torch.cuda.get_device_name() if DEVICE.type == "cuda" else DEVICE.type


Function = Callable[..., Tensor]
Call = Callable[[], object]


def group_norm(image: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    normal = functional.group_norm(image, image.shape[1] // 8)
    return functional.silu(torch.addcmul(shift, normal, 1 + scale))


def operation(family: str, sizes: list[int]) -> tuple[Function, Sequence[Sequence[int]]]:
    """The function of a family of cases, and the shapes of its inputs."""
    match family, sizes:
        case "matmul", [m, k, n]:
            return torch.matmul, [(m, k), (k, n)]
        case "conv1d" | "conv2d" | "conv3d", [_, channels, *space]:
            convolve = getattr(functional, family)
            kernel = [channels, channels] + [3] * len(space)
            return lambda image, taps: convolve(image, taps, padding=1), [sizes, kernel]
        case "group-norm", [samples, channels, *space]:
            return group_norm, [sizes, *[[samples, channels] + [1] * len(space)] * 2]
        case "layer-norm", [samples, _, channels]:
            return modulated, [sizes, *[[samples, 1, channels]] * 2]
        case "attention", _:
            return functional.scaled_dot_product_attention, [sizes] * 3
    raise ValueError(f"PyTorch has no case {family} of sizes {sizes}")


def network(name: str, sizes: list[int]) -> tuple[nn.Module, list[int]]:
    """A network, and the shape of its batch."""
    match name:
        case "small":
            return UNet([4, 16, 32], [16, 32, 32], 1, 32, True), [*(sizes or [16]), 4, 16, 32]
        case "paper-line":
            return UNet([1, 16, 128], [64, 128, 256], 1, 64, False), [*sizes, 1, 16, 128]
        case "paper-plane":
            return UNet([3, 16, 64, 64], [64, 128, 128], 2, 48, False), [*sizes, 3, 16, 64, 64]
    width = {"dit-s": 384, "dit-b": 768}[name]
    return DiT([sizes[1], 16], 12, width, width // 64), [*sizes, 16]


def laid_out(tensor: Tensor, channels_last: bool) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d} if channels_last else {}
    return tensor.contiguous(memory_format=formats.get(tensor.ndim, torch.contiguous_format))


def prepared(function: Function, compiled: bool) -> Function:
    if not compiled:
        return function
    # Most processors only emulate bfloat16.
    reduced = torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type != "cpu")
    return torch.compile(reduced(function))


def operation_call(family: str, sizes: list[int], compiled: bool, channels_last: bool) -> Call:
    backward = family.endswith("-backward")
    function, shapes = operation(family.removesuffix("-backward"), sizes)
    function = prepared(function, compiled)
    drawn = (torch.randn(*shape, device=DEVICE) for shape in shapes)
    inputs = [laid_out(tensor, channels_last).requires_grad_(backward) for tensor in drawn]
    if not backward:
        return lambda: function(*inputs)
    cotangent = torch.randn_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), inputs, cotangent)


def step_call(name: str, sizes: list[int], compiled: bool, channels_last: bool) -> Call:
    """Noise, a denoising loss, its gradient, clipping, Adam and the average of the weights."""
    model, shape = network(name, sizes)
    weights = list(model.to(DEVICE).parameters())
    for weight in weights:
        weight.data = laid_out(weight.data, channels_last)
    averages = [weight.detach().clone() for weight in weights]
    optimiser = torch.optim.Adam(weights, 1e-4, fused=True)
    clean = laid_out(torch.randn(shape, device=DEVICE), channels_last)
    error = prepared(lambda noisy, level: (model(noisy, level) - clean).square().mean(), compiled)

    def step() -> None:
        level = torch.rand(shape[0], *[1] * (len(shape) - 1), device=DEVICE)
        optimiser.zero_grad()
        torch.autograd.backward(error(clean + level * torch.randn_like(clean), level))
        nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(tuple(averages), tuple(weights), 1e-3)

    return step


def time_case(mode: str, name: str) -> None:
    family, sizes = split(name)
    is_step = family.startswith("train-step-")
    make = step_call if is_step else operation_call
    has_images = not any(kind in family for kind in ["matmul", "attention", "layer-norm", "dit"])

    def finished(channels_last: bool) -> Call:
        call = make(family.removeprefix("train-step-"), sizes, mode == "compiled", channels_last)

        def call_and_wait() -> None:
            call()
            if DEVICE.type != "cpu":
                torch.accelerator.synchronize()

        return call_and_wait

    calls = map(finished, [True, False] if has_images else [False])
    report(name, f"PyTorch {mode}", f"{torch.__version__} on {NAME}", calls)


def main(mode: str, names: list[str]) -> None:
    torch.backends.cudnn.benchmark = mode == "compiled"
    if mode == "strict":
        torch.backends.cudnn.allow_tf32 = False
    for name in names:
        time_case(mode, name)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
