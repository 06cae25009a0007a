//! The implicit GEMM behind every matmul and convolution, and its gradient.

mod launch;
mod tiles;

use super::halves::Halves;
use crate::gpu::Buffer;
use crate::tensor::{DType, Tensor};
use launch::{Product, has_sound_units};
use tiles::Kernel;
pub use tiles::gemm_variants;

/// With fewer rows, rounding the other operand costs more than the matrix units save.
const LEAST_MIXED_ROWS: usize = 64;

/// What is added to a product before it is stored, saving a pass over the result for each.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value per output channel.
    pub bias: Option<&'a Tensor>,
    /// A tensor of the result's shape.
    pub residual: Option<&'a Tensor>,
}

impl Epilogue<'_> {
    /// Panics unless it suits the product of `a` and `b`, which has `shape`.
    pub(super) fn check(self, a: &Tensor, b: &Tensor, shape: &[usize]) {
        let (Self { bias, residual }, n) = (self, b.channels());
        assert!(bias.is_none_or(|bias| bias.size() == n), "bias {bias:?} for {n} channels");
        let size: usize = shape.iter().product();
        assert!(residual.is_none_or(|r| r.size() == size), "residual {residual:?} for {shape:?}");
        let mut inputs = [Some(a), Some(b), bias, residual].into_iter().flatten();
        assert!(inputs.all(|x| x.dtype() == DType::F32), "products take f32");
    }
}

/// The matrix of patches of a batch of images. Triples are depth, height and width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Patches {
    /// How many independent products there are, each with its own images and matrix.
    pub matrices: usize,
    pub samples: usize,
    pub image: [usize; 3],
    pub channels: usize,
    /// How many windows there are along each axis.
    pub pixels: [usize; 3],
    pub window: [usize; 3],
    pub stride: [usize; 3],
    /// How far the first window starts before the image.
    pub padding: [isize; 3],
    /// Whether the patches are cut from the GELU of the images.
    pub gelu: bool,
}

/// An operand in the form that a kernel reads.
#[derive(Clone)]
pub(super) enum Operand {
    Plain(Tensor),
    Halves(Halves),
}

impl Operand {
    /// In mixed precision each of the `blocks` of `x` has a scale.
    fn new(x: &Tensor, is_mixed: bool, blocks: usize) -> Self {
        if is_mixed { Self::Halves(Halves::of(x, blocks)) } else { Self::Plain(x.detach()) }
    }

    fn of_gelu(x: &Tensor, is_mixed: bool, blocks: usize) -> Self {
        if is_mixed {
            Self::Halves(Halves::of_gelu(x, blocks))
        } else {
            Self::Plain(x.detach().gelu())
        }
    }

    fn size(&self) -> usize {
        self.as_ref().bytes() / if self.units().is_some() { 2 } else { 4 }
    }

    fn units(&self) -> Option<&Tensor> {
        match self {
            Self::Plain(_) => None,
            Self::Halves(halves) => Some(&halves.units),
        }
    }

    fn blocks(&self) -> usize {
        self.units().map_or(1, Tensor::size)
    }
}

impl AsRef<Buffer> for Operand {
    fn as_ref(&self) -> &Buffer {
        match self {
            Self::Plain(tensor) => tensor.as_ref(),
            Self::Halves(halves) => &halves.values,
        }
    }
}

impl Patches {
    /// Plain `rows` by `columns` matrices: a line of pixels under a window of one.
    pub fn dense(matrices: usize, rows: usize, columns: usize) -> Self {
        let (line, one) = ([1, 1, rows], [1; 3]);
        Self {
            matrices,
            samples: 1,
            image: line,
            channels: columns,
            pixels: line,
            window: one,
            stride: one,
            padding: [0; 3],
            gelu: false,
        }
    }

    fn rows_and_columns(&self) -> (usize, usize) {
        let pixels: usize = self.pixels.iter().product();
        (self.samples * pixels, self.window.iter().product::<usize>() * self.channels)
    }

    /// Whether the patches are the images themselves, as one line of pixels.
    fn is_dense(&self) -> bool {
        *self
            == Self { gelu: self.gelu, ..Self::dense(self.matrices, self.pixels[2], self.channels) }
    }

    /// Whether `slabs.wgsl` has a bit for each place along each axis of the window.
    fn has_small_window(&self) -> bool {
        self.window.iter().sum::<usize>() <= 30
    }

    /// The patches of `images` times `b`, as `[matrix, row, column]`. Not on the tape.
    pub fn times(&self, images: &Operand, b: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        let b = &Operand::new(b, images.units().is_some(), self.matrices);
        Product { epilogue, ..Product::new(self, false, images, b) }.compute()
    }

    /// The same with the transposes of `b`, `[matrix, column, k]`, and times the slope of GELU at
    /// `gelu_argument`.
    pub fn times_transpose(
        &self,
        images: &Operand,
        b: &Tensor,
        gelu_argument: Option<&Tensor>,
    ) -> Tensor {
        let is_mixed = images.units().is_some();
        // What is read by broadcast may lie either way.
        let b_transposed = !is_mixed && Kernel::plain(b.gpu()) == Kernel::Registers;
        let b = if b_transposed { b.clone() } else { b.permute(&[0, 2, 1]) };
        let b = &Operand::new(&b, is_mixed, self.matrices);
        Product { gelu_argument, b_transposed, ..Product::new(self, false, images, b) }.compute()
    }

    /// The transposed patches of `images` times `b`, plus `residual`.
    pub fn transposed_times(
        &self,
        images: &Operand,
        b: &Operand,
        residual: Option<&Tensor>,
    ) -> Tensor {
        let epilogue = Epilogue { bias: None, residual };
        Product { epilogue, ..Product::new(self, true, images, b) }.compute()
    }

    /// [`times`](Self::times) on the tape, for `b` of shape `[..., channel, column]`.
    /// `image_gradient` maps the patches, the result's gradient and `b` to the gradient of the
    /// images, the one part that depends on what the patches stand for.
    pub fn differentiable_times(
        self,
        images: &Tensor,
        b: &Tensor,
        epilogue: Epilogue<'_>,
        image_gradient: impl FnOnce(&Self, &Operand, &Tensor) -> Tensor + 'static,
    ) -> Tensor {
        let (Epilogue { bias, residual }, n) = (epilogue, b.channels());
        let inputs = [Some(images), Some(b), bias, residual];
        let is_mixed = self.rows_and_columns().0 >= LEAST_MIXED_ROWS
            && self.has_small_window()
            && has_sound_units(b.gpu());
        let packet = if is_mixed { Kernel::Cooperative } else { Kernel::Workgroup }.packet();
        let spare = [self.channels, n].map(|count| count.next_multiple_of(packet) - count);
        if spare != [0, 0] {
            return self.padded_times(images, b, epilogue, spare, image_gradient);
        }

        // Samples are scaled apart, so that one which blows up cannot flush the others to zero,
        // unless the gradient of b is going to add them up.
        let has_samples = images.shape().len() > 1 && !b.is_traced();
        let blocks = if has_samples { images.shape()[0] } else { self.matrices };
        let operand = if self.gelu { Operand::of_gelu } else { Operand::new };
        let a = operand(images, is_mixed, blocks);
        let (product, matrix) = (self.times(&a, b, epilogue), b.clone());
        // Guidance differentiates in the input alone, and then need not keep the activations.
        let kept = b.is_traced().then_some(a);
        product.with_gradient(&inputs, move |gradient, needed| {
            let g = &Operand::new(&gradient, is_mixed, blocks);

            vec![
                needed[0].then(|| image_gradient(&self, g, &matrix)),
                kept.map(|a| self.transposed_times(&a, g, None)),
                needed[2].then(|| gradient.sum_to(&[n])),
                Some(gradient),
            ]
        })
    }

    /// The same with `spare` channels and columns of zeros, which make whole packets of both.
    fn padded_times(
        self,
        images: &Tensor,
        b: &Tensor,
        epilogue: Epilogue<'_>,
        spare: [usize; 2],
        image_gradient: impl FnOnce(&Self, &Operand, &Tensor) -> Tensor + 'static,
    ) -> Tensor {
        let (n, last) = (b.channels(), b.shape().len() - 1);
        let images = images.pad(images.shape().len() - 1, 0, spare[0]);
        let b = b.pad(last - 1, 0, spare[0]).pad(last, 0, spare[1]);
        let widen = |x: &Tensor| x.reshape(&[x.size() / n, n]).pad(1, 0, spare[1]);
        let [bias, residual] = [epilogue.bias, epilogue.residual].map(|x| x.map(widen));
        let epilogue = Epilogue { bias: bias.as_ref(), residual: residual.as_ref() };
        let patches = Self { channels: images.channels(), ..self };
        patches.differentiable_times(&images, &b, epilogue, image_gradient).slice(2, 0..n)
    }
}
