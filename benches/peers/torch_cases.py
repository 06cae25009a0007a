"""The dense cases of `fieldwright bench` in PyTorch, in strict f32."""

from collections.abc import Callable, Sequence

import torch
from timing import report
from torch import Tensor
from torch.nn import functional

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
NAME = torch.cuda.get_device_name() if DEVICE.type == "cuda" else DEVICE.type


def time_case(
    name: str, function: Callable[..., Tensor], shapes: Sequence[Sequence[int]], backward: bool
) -> None:
    inputs = [torch.randn(*shape, device=DEVICE, requires_grad=backward) for shape in shapes]
    cotangent = torch.randn_like(function(*inputs))

    def call() -> None:
        output = function(*inputs)
        if backward:
            torch.autograd.grad(output, inputs, cotangent)
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()

    report(name, f"PyTorch {torch.__version__} on {NAME}", call)


def conv2d(image: Tensor, kernel: Tensor) -> Tensor:
    return functional.conv2d(image, kernel, padding=1)


def conv3d(image: Tensor, kernel: Tensor) -> Tensor:
    return functional.conv3d(image, kernel, padding=1)


def group_norm(image: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return functional.silu(functional.group_norm(image, 8) * (1 + scale) + shift)


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    image, kernel, per_channel = (8, 64, 16, 128), (64, 64, 3, 3), (8, 64, 1, 1)
    time_case("matmul-1024x576x1024", torch.matmul, [(1024, 576), (576, 1024)], False)
    time_case("conv2d-8x64x16x128", conv2d, [image, kernel], False)
    time_case("conv2d-backward-8x64x16x128", conv2d, [image, kernel], True)
    time_case("conv3d-1x64x8x32x32", conv3d, [(1, 64, 8, 32, 32), (*kernel, 3)], False)
    time_case("group-norm-backward-8x64x16x128", group_norm, [image, *[per_channel] * 2], True)
    attention = functional.scaled_dot_product_attention
    time_case("attention-backward-8x8x128x32", attention, [(8, 8, 128, 32)] * 3, True)


if __name__ == "__main__":
    main()
