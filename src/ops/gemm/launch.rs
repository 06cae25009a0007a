//! One product on the device: how its sum is split, which tile does it, and the launch.

use super::tiles::{Kernel, Tile};
use super::{Epilogue, Operand, Patches};
use crate::gpu::{Gpu, Shader, Tiling};
use crate::ops::Random;
use crate::ops::halves::agree;
use crate::tensor::Tensor;

/// Longer sums are split, to limit rounding and to stay under Mesa 22's cap on loop iterations.
const MAX_DEPTH: usize = 8192;

#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub patches: &'a Patches,
    pub transposed: bool,
    /// Whether b is stored as `[n, k]`, which only the kernel in registers reads.
    pub b_transposed: bool,
    pub a: &'a Operand,
    pub b: &'a Operand,
    pub epilogue: Epilogue<'a>,
    /// Multiplies the result by the slope of GELU there.
    pub gelu_argument: Option<&'a Tensor>,
}

impl<'a> Product<'a> {
    pub fn new(patches: &'a Patches, transposed: bool, a: &'a Operand, b: &'a Operand) -> Self {
        let epilogue = Epilogue::default();
        Self { patches, transposed, b_transposed: false, a, b, epilogue, gelu_argument: None }
    }

    fn gpu(&self) -> &Gpu {
        self.a.as_ref().gpu()
    }

    /// m, k and n.
    fn sizes(&self) -> [usize; 3] {
        let (rows, columns) = self.patches.rows_and_columns();
        let (m, k) = if self.transposed { (columns, rows) } else { (rows, columns) };
        [m, k, self.b.size() / (self.patches.matrices * k)]
    }

    /// How much of the sum one workgroup does. It does not depend on the tile, so that all tiles
    /// add in the same order and give the same bits.
    fn slice_depth(&self) -> usize {
        let (gpu, [m, k, n]) = (self.gpu(), self.sizes());
        // A shorter slice would cost more to store and add than it gains.
        let (tile, enough_tiles, least_depth) = match (gpu.tiling(), self.transposed) {
            (Tiling::Registers, _) => ([96, 64], 16, 256),
            (Tiling::Workgroup, true) => ([128, n.min(128)], 512, 512),
            (Tiling::Workgroup, false) => ([64, 64], 256, 256),
        };
        let tiles = self.patches.matrices * m.div_ceil(tile[0]) * n.div_ceil(tile[1]);
        let for_occupancy = (enough_tiles / tiles).min(k / least_depth);
        let affordable = (gpu.max_binding() / (4 * self.patches.matrices * m * n)).max(1);
        let slices = for_occupancy.max(k.div_ceil(MAX_DEPTH)).min(affordable);
        k.div_ceil(slices).next_multiple_of(64)
    }

    /// The result, as `[matrix, m, n]`.
    pub fn compute(&self) -> Tensor {
        let [m, k, n] = self.sizes();
        let (matrices, slices) = (self.patches.matrices, k.div_ceil(self.slice_depth()));

        let c = Tensor::empty(self.gpu(), &[matrices, slices, m, n], Default::default());
        self.launch(self.choose(&c), &c);
        c.sum_to(&[matrices, 1, m, n]).reshape(&[matrices, m, n])
    }

    fn choose(&self, c: &Tensor) -> &'static Tile {
        let (gpu, [m, k, n], count) = (self.gpu(), self.sizes(), c.shape()[0] * c.shape()[1]);
        let kernel = match self.a {
            Operand::Halves(_) => Kernel::Cooperative,
            Operand::Plain(_) if self.patches.has_small_window() => Kernel::plain(gpu),
            Operand::Plain(_) => Kernel::Registers,
        };
        let (transposed, dense) = (self.transposed, self.patches.is_dense());
        let is_sound =
            |tile: &Tile| kernel != Kernel::Cooperative || is_sound(gpu, tile, transposed, dense);
        if let Some(forced) =
            kernel.tiles(gpu).find(|tile| gpu.is_forced(&tile.name) && is_sound(tile))
        {
            return forced;
        }
        let tiles = kernel.candidates(gpu, count, [m, n]);
        let names = Vec::from_iter(tiles.iter().map(|tile| tile.name.as_str()));
        // The length that grows with the batch is rounded, so that similar batches share a choice.
        let shape = || {
            let [m, k] =
                if transposed { [m, k.next_power_of_two()] } else { [m.next_power_of_two(), k] };
            let matrices = self.patches.matrices.next_power_of_two();
            format!("{kernel:?} {matrices}x{m}x{k}x{n} transposed={transposed} dense={dense}")
        };
        let work = 2 * self.patches.matrices * m * k * n;
        let run = |tile: usize| {
            if is_sound(tiles[tile]) {
                self.launch(tiles[tile], c)
            }
        };
        let fastest = gpu.fastest(shape, work, &names, run);
        let preferred = fastest.map(|tile| tiles[tile]).into_iter().chain(tiles.iter().copied());
        let mut all = preferred.chain(fallback(gpu));
        all.find(|tile| is_sound(tile))
            .expect("mixed precision is used only if its fallback is sound")
    }

    fn launch(&self, tile: &Tile, c: &Tensor) {
        let (gpu, [m, k, n], patches) = (self.gpu(), self.sizes(), self.patches);
        let Epilogue { bias, residual } = self.epilogue;
        let mut defines = tile.defines(gpu, self.transposed, k);
        defines["b_transposed"] = self.b_transposed.into();
        defines["dense"] = patches.is_dense().into();
        defines["has_gelu"] = self.gelu_argument.is_some().into();
        defines["has_bias"] = bias.is_some().into();
        defines["has_residual"] = residual.is_some().into();
        let slices = k.div_ceil(self.slice_depth());
        gpu.launch_own(Shader::new(tile.kernel.file(), defines))
            .bind("a", self.a)
            .bind("b", self.b)
            .bind_some("a_units", self.a.units())
            .bind_some("b_units", self.b.units())
            .bind_some("bias", bias)
            .bind_some("residual", residual)
            .bind_some("gelu_argument", self.gelu_argument)
            .bind("c", c)
            .set("m", m)
            .set("n", n)
            .set("k", k)
            .set("slice_depth", self.slice_depth())
            .set("slices_per_matrix", slices)
            .set("a_matrix_size", self.a.size() / patches.matrices)
            .set("channels", patches.channels)
            .set("image", patches.image)
            .set("pixels", patches.pixels)
            .set("window", patches.window)
            .set("stride", patches.stride)
            .set("padding", patches.padding)
            .set("rows_per_unit", patches.matrices * m / self.a.blocks())
            .work(2 * patches.matrices * m * n * k)
            .groups(patches.matrices * slices * tile.groups(gpu, [m, n]));
    }
}

/// The tile that the matrix units use if those that suit a shape are not sound.
fn fallback(gpu: &Gpu) -> Option<&'static Tile> {
    gpu.matrix_units().and_then(|_| Kernel::Cooperative.tiles(gpu).last())
}

/// Whether products can go through the matrix units.
pub(super) fn has_sound_units(gpu: &Gpu) -> bool {
    let kinds = [[false, false], [false, true], [true, false], [true, true]];
    fallback(gpu).is_some_and(|tile| {
        kinds.iter().all(|&[transposed, dense]| is_sound(gpu, tile, transposed, dense))
    })
}

/// Whether `tile` gives what the plain kernel does, on a product of several tiles and slabs. Loads
/// of matrices are new enough in drivers that this cannot be assumed.
fn is_sound(gpu: &Gpu, tile: &Tile, transposed: bool, dense: bool) -> bool {
    gpu.passes(format!("{} {transposed} {dense}", tile.name), || {
        let (line, n) = (Patches::dense(1, 300, 40), 136);
        let padded = Patches { window: [1, 1, 3], padding: [0, 0, 1], ..line };
        let patches = if dense { &line } else { &padded };
        let k = if transposed { 300 } else { patches.rows_and_columns().1 };
        let random = Random::new(gpu, 0, 0, 0);
        let inputs = [random.normal("a", &[300, 40]), random.normal("b", &[k, n])];
        let product = |operands: [Operand; 2], tile: Option<&Tile>| {
            let product = Product::new(patches, transposed, &operands[0], &operands[1]);
            let c = inputs[0]
                .full_as(&[1, k.div_ceil(product.slice_depth()), product.sizes()[0], n], 0.0);
            product.launch(tile.unwrap_or_else(|| product.choose(&c)), &c);
            c
        };
        let halves = inputs.each_ref().map(|x| Operand::new(x, true, 1));
        agree(&product(halves, Some(tile)), &product(inputs.clone().map(Operand::Plain), None))
    })
}
