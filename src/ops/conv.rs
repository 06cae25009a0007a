//! Convolution in one, two and three dimensions.

use std::array::from_fn;

use super::gemm::{Epilogue, Operand, Patches};
use super::strided::View;
use super::winograd::Winograd;
use crate::tensor::Tensor;

/// Kernels add strides and paddings to places in 32 bits.
const LONGEST_STEP: usize = 1 << 29;

/// How a convolution's window moves along each axis of space.
#[derive(Clone, Debug)]
pub struct Window {
    /// The step between windows.
    pub stride: Vec<usize>,
    /// The zeros added at both ends.
    pub padding: Vec<usize>,
}

impl Window {
    /// The window that keeps the image's size, for a kernel of odd `taps`.
    pub fn same(taps: &[usize]) -> Self {
        Self { stride: vec![1; taps.len()], padding: taps.iter().map(|taps| taps / 2).collect() }
    }

    /// Windows of `taps` that do not overlap.
    pub fn tiling(taps: &[usize]) -> Self {
        Self { stride: taps.to_vec(), padding: vec![0; taps.len()] }
    }
}

/// Pads a list of up to three axes at the front.
fn triple(values: &[usize], missing: usize) -> [usize; 3] {
    let mut all = [missing; 3];
    all[3 - values.len()..].copy_from_slice(values);
    all
}

impl Tensor {
    /// Cross-correlates `[sample, space..., in]` with a kernel `[taps..., in, out]`.
    pub fn conv(&self, kernel: &Tensor, window: &Window, epilogue: Epilogue<'_>) -> Tensor {
        let axes = window.stride.len();
        assert!(
            (1..=3).contains(&axes)
                && [self.shape().len(), kernel.shape().len()] == [axes + 2; 2]
                && kernel.shape()[axes] == self.channels()
                && window.padding.len() == axes
                && window.stride.iter().chain(&window.padding).all(|&step| step <= LONGEST_STEP),
            "cannot convolve {self:?} with {kernel:?} under {window:?}"
        );
        let (image, taps) =
            (triple(&self.shape()[1..=axes], 1), triple(&kernel.shape()[..axes], 1));
        let (stride, padding) = (triple(&window.stride, 1), triple(&window.padding, 0));
        let room: [usize; 3] = from_fn(|i| image[i] + 2 * padding[i]);
        assert!((0..3).all(|i| taps[i] <= room[i]), "{kernel:?} is larger than {self:?}");
        let patches = Patches {
            matrices: 1,
            samples: self.shape()[0],
            image,
            channels: self.channels(),
            pixels: from_fn(|i| (room[i] - taps[i]) / stride[i] + 1),
            window: taps,
            stride,
            padding: padding.map(|zeros| zeros as isize),
            gelu: false,
        };
        let shape =
            [&[patches.samples], &patches.pixels[3 - axes..], &[kernel.channels()]].concat();
        epilogue.check(self, kernel, &shape);
        if let Some(winograd) = Winograd::of(self.gpu(), &patches, kernel.channels()) {
            let image =
                self.reshape(&[&[patches.samples], &image[..], &[patches.channels]].concat());
            let kernel = kernel.reshape(&[&taps, &kernel.shape()[axes..]].concat());
            return winograd.convolve(&image, &kernel, epilogue).reshape(&shape);
        }
        patches.differentiable_times(self, kernel, epilogue, image_gradient).reshape(&shape)
    }
}

/// The gradient of the image is the result's gradient convolved with the flipped kernel. Under a
/// stride, each phase of the image's pixels meets only some of the taps, so every phase is a
/// smaller convolution of its own and no product is spent on a zero.
fn image_gradient(forward: &Patches, gradient: &Operand, kernel: &Tensor) -> Tensor {
    let Patches { samples, image, channels, window, stride, .. } = *forward;
    let kernel = kernel.reshape(&[&window[..], &[channels, kernel.channels()]].concat());
    let phase_gradient = |phase: [usize; 3]| {
        let reach: [usize; 3] = from_fn(|i| phase[i] + forward.padding[i] as usize);
        let first_tap: [usize; 3] = from_fn(|i| reach[i] % stride[i]);
        let taps = from_fn(|i| window[i].saturating_sub(first_tap[i]).div_ceil(stride[i]));
        let pixels = from_fn(|i| (image[i] - phase[i]).div_ceil(stride[i]));
        let shape = [&[samples], &pixels[..], &[channels]].concat();
        if taps.contains(&0) {
            return kernel.full_as(&shape, 0.0);
        }
        let flipped = (0..3).fold(View::of(&kernel), |view, i| {
            let last_tap = first_tap[i] + (taps[i] - 1) * stride[i];
            view.slice(i, last_tap, taps[i], -(stride[i] as isize))
        });
        let backward = Patches {
            image: forward.pixels,
            channels: kernel.channels(),
            pixels,
            window: taps,
            stride: [1; 3],
            padding: from_fn(|i| taps[i] as isize - 1 - (reach[i] / stride[i]) as isize),
            ..*forward
        };
        let flipped = flipped.permute(&[0, 1, 2, 4, 3]).gather();
        backward.times(gradient, &flipped, Epilogue::default()).reshape(&shape)
    };
    if stride == [1; 3] {
        return phase_gradient([0; 3]);
    }
    let whole = kernel.empty_as(&[&[samples], &image[..], &[channels]].concat());
    for phase in ndarray::indices(from_fn::<_, 3, _>(|i| stride[i].min(image[i]))) {
        let phase: [usize; 3] = phase.into();
        let part = phase_gradient(phase);
        let places = (0..3).fold(View::of(&whole), |view, i| {
            view.slice(i + 1, phase[i], part.shape()[i + 1], stride[i] as isize)
        });
        places.assign(View::of(&part));
    }
    whole
}
