//! Winograd's F(4 x 4, 3 x 3), after Lavin and Gray (2016): a 3 x 3 convolution in a quarter of the
//! products.
//!
//! With the image in tiles d and the kernel g, each tile of the result is A'[(G g G') * (B' d B)]A.
//! The sum over channels at each of the 36 points is a product of matrices, and an axis of depth
//! stays a plain convolution there. Tiles go through in runs whose points stay in the cache.

mod transform;

use std::ops::Range;

use super::gemm::{Epilogue, Operand, Patches};
use super::strided::View;
use crate::gpu::{Gpu, Tiling};
use crate::tensor::Tensor;
use transform::{POINTS, SIDE, Transform};

/// Storing a number and loading it again takes a CPU adapter as long as this many products.
const MOVE: usize = 50;
/// The numbers at the points of one run.
const RUN_VALUES: usize = 1 << 20;
/// The GEMM's tiles are this high, or half of it.
const ROWS: usize = 96;

/// The sizes of a convolution with three taps along the last two axes, that keeps the image's size.
#[derive(Clone, Copy)]
pub(super) struct Winograd {
    /// Those of each sample are counted once, whatever the depth.
    tiles: usize,
    depth: usize,
    taps: usize,
    /// Of the image and of the result, whichever has more.
    channels: usize,
}

impl Winograd {
    /// None unless it suits the convolution of `patches` to `outputs` channels, and is faster. It is
    /// for CPU adapters: on a GPU the matrix units or the memory would set the pace.
    pub fn of(gpu: &Gpu, patches: &Patches, outputs: usize) -> Option<Self> {
        let Patches { samples, image: [depth, height, width], channels, window, .. } = *patches;
        let is_possible = (patches.stride, patches.pixels) == ([1; 3], patches.image)
            && window[1..] == [3; 2]
            && [channels, outputs].iter().all(|count| count.is_multiple_of(4));
        let tiles = samples * height.div_ceil(SIDE) * width.div_ceil(SIDE);
        let own = Self { tiles, depth, taps: window[0], channels: channels.max(outputs) };

        let weights = window[0] * channels * outputs;
        let products = |rows: usize| rows.max(ROWS / 2) * weights;
        let each_point =
            products(tiles * depth) + MOVE * (tiles * depth * (channels + outputs) + weights);
        let is_faster =
            POINTS * POINTS * each_point < 9 * products(samples * depth * height * width);
        let largest = POINTS * POINTS * weights.max(own.run_length() * depth * own.channels);
        let is_plain = gpu.tiling() == Tiling::Registers && gpu.matrix_units().is_none();
        (is_plain && is_possible && is_faster && 4 * largest <= gpu.max_binding()).then_some(own)
    }

    fn run_length(self) -> usize {
        // Every run reads all of the kernel's points, so it should be the larger.
        let rows =
            (RUN_VALUES / (POINTS * POINTS * self.channels)).max(2 * self.taps * self.channels);
        let runs = (self.tiles * self.depth).div_ceil(rows);
        self.tiles.div_ceil(runs).next_multiple_of(ROWS.div_ceil(self.depth)).min(self.tiles)
    }

    fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let length = self.run_length();
        (0..self.tiles).step_by(length).map(move |first| first..self.tiles.min(first + length))
    }

    /// The convolutions along the depth of `points`, `[point, tile, depth, channel]`.
    fn patches(self, points: &Tensor) -> Patches {
        let [matrices, samples, depth, channels] = points.dims();
        if self.taps == 1 {
            return Patches::dense(matrices, samples * depth, channels);
        }
        let (window, padding) = ([1, 1, self.taps], [0, 0, self.taps as isize / 2]);
        Patches { samples, window, padding, ..Patches::dense(matrices, depth, channels) }
    }

    /// `[sample, depth, height, width, in]` with the kernel `[taps, 3, 3, in, out]`, on the tape.
    pub fn convolve(self, image: &Tensor, kernel: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        let inputs = [Some(image), Some(kernel), epilogue.bias, epilogue.residual];
        let (kept, weights) = (kernel.is_traced().then(|| image.detach()), kernel.detach());
        self.forward(image, kernel, epilogue).with_gradient(&inputs, move |gradient, needed| {
            let flipped = || {
                (0..3).fold(View::of(&weights), View::reversed).permute(&[0, 1, 2, 4, 3]).gather()
            };
            vec![
                needed[0].then(|| self.forward(&gradient, &flipped(), Epilogue::default())),
                kept.map(|image| self.kernel_gradient(&image, &gradient)),
                needed[2].then(|| gradient.sum_to(&[gradient.channels()])),
                Some(gradient),
            ]
        })
    }

    fn forward(self, image: &Tensor, kernel: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        let (inputs, outputs) = (image.channels(), kernel.channels());
        let g = Transform::of_kernel()
            .spread(&kernel.reshape(&[1, self.taps, 3, 3, inputs * outputs]), 0..1);
        let out = image.empty_as(&[&image.shape()[..4], &[outputs]].concat());
        for run in self.runs() {
            let d = Transform::of_image().spread(image, run.clone());
            let products = self.patches(&d).times(&Operand::Plain(d), &g, Epilogue::default());
            Transform::of_result().collect(&products, run, epilogue, &out);
        }
        out
    }

    /// G'[(B' d B) * (A r A')]G, summed over the tiles d of the image and r of the result's gradient.
    fn kernel_gradient(self, image: &Tensor, gradient: &Tensor) -> Tensor {
        let add_run = |sum: Option<Tensor>, run: Range<usize>| {
            let d = Transform::of_image().spread(image, run.clone());
            let r = Operand::Plain(Transform::of_result().spread(gradient, run));
            Some(self.patches(&d).transposed_times(&Operand::Plain(d), &r, sum.as_ref()))
        };
        let sum = self.runs().fold(None, add_run).expect("an image has a tile");
        let out = image.empty_as(&[1, self.taps, 3, 3, image.channels() * gradient.channels()]);
        Transform::of_kernel().collect(&sum, 0..1, Epilogue::default(), &out);
        out
    }
}
