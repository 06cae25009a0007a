//! The launch of the implicit GEMM behind every matmul and convolution.

use serde_json::{Value, json};

use crate::gpu::{Gpu, Shader, Tiling};
use crate::tensor::{DType, Tensor};

/// Longer sums are split, to limit rounding and to stay under Mesa 22's cap on loop iterations.
const MAX_DEPTH: usize = 8192;
/// A shorter slice would cost more to store and add than it gains.
const MIN_DEPTH: usize = 256;

/// What is added to a product before it is stored, saving a pass over the result for each.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value per output channel.
    pub bias: Option<&'a Tensor>,
    /// A tensor of the result's shape.
    pub residual: Option<&'a Tensor>,
}

/// The matrix of patches of a batch of images. Triples are depth, height and width.
#[derive(Clone, Copy, Debug)]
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
}

/// The block of the result that one workgroup makes.
struct Tile {
    file: &'static str,
    rows: usize,
    columns: usize,
    /// How many workgroups keep the device busy.
    enough_groups: usize,
    defines: Value,
}

impl Tile {
    fn choose(gpu: &Gpu, m: usize, n: usize) -> Self {
        match gpu.tiling() {
            Tiling::Workgroup => {
                let [row_quads, quads] = [m, n].map(|extent| if extent > 64 { 2 } else { 1 });
                Self {
                    file: "gemm/workgroup.wgsl",
                    rows: 64 * row_quads,
                    columns: 64 * quads,
                    enough_groups: 256,
                    defines: json!({ "row_quads": row_quads, "quads": quads }),
                }
            }
            Tiling::Registers => {
                // With more than 32 columns the loop outgrows the processor's cache of decoded
                // instructions.
                let quads = n.div_ceil(4).div_ceil(n.div_ceil(32));

                Self {
                    file: "gemm/registers.wgsl",
                    rows: 256,
                    columns: 4 * quads,
                    enough_groups: 16,
                    defines: json!({ "quads": quads }),
                }
            }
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
        }
    }

    fn rows_and_columns(&self) -> (usize, usize) {
        let pixels: usize = self.pixels.iter().product();
        (self.samples * pixels, self.window.iter().product::<usize>() * self.channels)
    }

    /// The patches of `images` times `b`, as `[matrix, row, column]`. Not on the tape.
    pub fn times(&self, images: &Tensor, b: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        self.multiply(false, images, b, epilogue)
    }

    /// The transposed patches of `images` times `b`: the gradient of a weight.
    pub fn transposed_times(&self, images: &Tensor, b: &Tensor) -> Tensor {
        self.multiply(true, images, b, Epilogue::default())
    }

    fn multiply(&self, transposed: bool, a: &Tensor, b: &Tensor, epilogue: Epilogue<'_>) -> Tensor {
        let (rows, columns) = self.rows_and_columns();
        let (m, k) = if transposed { (columns, rows) } else { (rows, columns) };
        let n = b.channels();
        let shape = [self.matrices, m, n];
        let Epilogue { bias, residual } = epilogue;
        assert_eq!(b.size(), self.matrices * k * n, "cannot multiply {a:?} by {b:?}");
        assert!(bias.is_none_or(|bias| bias.size() == n), "bias {bias:?} for {n} channels");
        let size = self.matrices * m * n;
        assert!(residual.is_none_or(|r| r.size() == size), "residual {residual:?} for {shape:?}");
        let operands = [Some(a), Some(b), bias, residual];
        assert!(operands.iter().flatten().all(|x| x.dtype() == DType::F32), "the GEMM takes f32");

        let gpu = a.gpu();
        let mut tile = Tile::choose(gpu, m, n);
        let tiles = self.matrices * m.div_ceil(tile.rows) * n.div_ceil(tile.columns);
        let for_occupancy = (tile.enough_groups / tiles).min(k / MIN_DEPTH);
        let affordable = (gpu.max_binding() / (4 * size)).max(1);
        let wanted = for_occupancy.max(k.div_ceil(MAX_DEPTH)).min(affordable);
        let depth = k.div_ceil(wanted).next_multiple_of(16);
        let slices = k.div_ceil(depth);

        let fused = if slices == 1 { epilogue } else { Epilogue::default() };
        for (name, value) in [
            ("transposed", transposed),
            ("wide_a", self.channels.is_multiple_of(4)),
            ("wide_b", n.is_multiple_of(4)),
            ("has_bias", fused.bias.is_some()),
            ("has_residual", fused.residual.is_some()),
        ] {
            tile.defines[name] = value.into();
        }
        let c = a.empty_as(&[self.matrices, slices, m, n]);
        gpu.launch(Shader::new(tile.file, tile.defines))
            .bind("a", a)
            .bind("b", b)
            .bind_some("bias", fused.bias)
            .bind_some("residual", fused.residual)
            .bind("c", &c)
            .set("m", m)
            .set("n", n)
            .set("k", k)
            .set("slice_depth", depth)
            .set("slices_per_matrix", slices)
            .set("a_matrix_size", a.size() / self.matrices)
            .set("channels", self.channels)
            .set("image", self.image)
            .set("pixels", self.pixels)
            .set("window", self.window)
            .set("stride", self.stride)
            .set("padding", self.padding)
            .work(2 * size * k)
            .groups(tiles * slices);
        if slices == 1 {
            return c.reshape(&shape);
        }
        let sum = c.sum_to(&[self.matrices, 1, m, n]).reshape(&shape);
        let addends = [bias.map(|bias| bias.reshape(&[n])), residual.map(|r| r.reshape(&shape))];
        addends.into_iter().flatten().fold(sum, |sum, addend| sum + addend.detach())
    }

    /// [`times`](Self::times) on the tape. `image_gradient` maps the result's gradient and `b` to
    /// the gradient of the images, the one part that depends on what the patches stand for.
    pub fn differentiable_times(
        self,
        images: &Tensor,
        b: &Tensor,
        epilogue: Epilogue<'_>,
        image_gradient: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'static,
    ) -> Tensor {
        let inputs = [Some(images), Some(b), epilogue.bias, epilogue.residual];
        // Guidance differentiates in the input alone, and then need not keep the activations.
        let (kept, matrix) = (b.is_traced().then(|| images.clone()), b.clone());
        self.times(images, b, epilogue).with_gradient(&inputs, move |gradient, needed| {
            vec![
                needed[0].then(|| image_gradient(&gradient, &matrix)),
                kept.map(|images| self.transposed_times(&images, &gradient)),
                needed[2].then(|| gradient.sum_to(&[gradient.channels()])),
                Some(gradient),
            ]
        })
    }
}
