//! The variants of the GEMM: a kernel, and how it cuts up the result.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::gpu::{Gpu, Tiling};

/// Fewer workgroups than this leave part of a large GPU idle.
const ENOUGH_GROUPS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kernel {
    Registers,
    Workgroup,
    Cooperative,
}

/// Sizes are in elements, or on matrix units in their tiles. In registers, rows are for each lane.
#[derive(Clone, Debug)]
pub(super) struct Tile {
    pub name: String,
    pub kernel: Kernel,
    /// A workgroup's rows and columns, and the depth of its slabs.
    size: [usize; 3],
    /// The rows and columns of an invocation, or of a subgroup.
    each: [usize; 2],
    /// With two sets of slabs, one is filled while the other is read.
    buffers: usize,
}

/// Each kernel's tiles, the usually faster first.
static TILES: LazyLock<Vec<Tile>> = LazyLock::new(|| {
    let workgroup = [
        ([128, 128, 16], [8, 8], 2),
        ([128, 128, 8], [16, 8], 2),
        ([256, 64, 16], [8, 8], 1),
        ([128, 64, 16], [8, 8], 2),
        ([64, 64, 16], [8, 4], 1),
        ([128, 16, 16], [4, 4], 1),
    ];
    let cooperative = [
        ([8, 8, 2], [4, 4], 2),
        ([16, 8, 2], [4, 4], 1),
        ([8, 8, 4], [4, 4], 1),
        ([16, 4, 2], [4, 4], 1),
        ([8, 4, 4], [2, 4], 1),
        ([8, 4, 2], [2, 4], 2),
        ([4, 4, 4], [2, 2], 1),
        ([8, 1, 4], [2, 1], 1),
    ];
    let registers = [128, 64, 32].map(|columns| ([6, columns, 32], [6, columns], 1));
    let of =
        |kernel, tiles: &[_]| Vec::from_iter(tiles.iter().map(|&tile| Tile::new(kernel, tile)));
    [
        of(Kernel::Registers, &registers),
        of(Kernel::Workgroup, &workgroup),
        of(Kernel::Cooperative, &cooperative),
    ]
    .concat()
});

impl Kernel {
    /// The kernel for f32 that suits the device.
    pub fn plain(gpu: &Gpu) -> Self {
        if gpu.tiling() == Tiling::Registers { Self::Registers } else { Self::Workgroup }
    }

    pub fn file(self) -> &'static str {
        match self {
            Self::Registers => "gemm/registers.wgsl",
            Self::Workgroup => "gemm/workgroup.wgsl",
            Self::Cooperative => "gemm/cooperative.wgsl",
        }
    }

    /// The numbers that one load moves.
    pub fn packet(self) -> usize {
        if self == Self::Cooperative { 8 } else { 4 }
    }

    /// Its tiles that fit the device.
    pub fn tiles(self, gpu: &Gpu) -> impl Iterator<Item = &'static Tile> {
        TILES.iter().filter(move |tile| tile.kernel == self && tile.fits(gpu))
    }

    /// The tiles worth trying for `count` results of `m` by `n`, with the best guess first.
    pub fn candidates(self, gpu: &Gpu, count: usize, [m, n]: [usize; 2]) -> Vec<&'static Tile> {
        let covered = |tile: &Tile| {
            let [height, width, _] = tile.size(gpu);
            // Narrow tiles do more loads per product, which counts as a few more columns.
            m.next_multiple_of(height) * n.div_ceil(width) * (width + 8)
        };
        let least = self.tiles(gpu).map(covered).min().unwrap_or(0);
        let mut tiles =
            Vec::from_iter(self.tiles(gpu).filter(|tile| 2 * covered(tile) <= 3 * least));
        match self {
            Self::Registers => tiles.sort_by_key(|tile| covered(tile)),
            _ => tiles
                .sort_by_key(|tile| ENOUGH_GROUPS.saturating_sub(count * tile.groups(gpu, [m, n]))),
        }
        tiles
    }
}

impl Tile {
    fn new(kernel: Kernel, (size, each, buffers): ([usize; 3], [usize; 2], usize)) -> Self {
        let ([height, width, depth], [rows, columns]) = (size, each);
        let double = if buffers == 2 { "-double" } else { "" };
        let name = format!("{kernel:?}-{height}x{width}x{depth}-{rows}x{columns}{double}");
        Self { name: name.to_lowercase(), kernel, size, each, buffers }
    }

    /// The elements along one unit of its sizes, and the invocations that act as one.
    fn grain(&self, gpu: &Gpu) -> [usize; 2] {
        let units = gpu.matrix_units().filter(|_| self.kernel == Kernel::Cooperative);
        units.map_or([1, 1], |units| [units.tile, units.subgroup])
    }

    fn size(&self, gpu: &Gpu) -> [usize; 3] {
        let [height, width, depth] = self.size.map(|extent| extent * self.grain(gpu)[0]);
        [height * if self.kernel == Kernel::Registers { gpu.lanes() } else { 1 }, width, depth]
    }

    fn threads(&self, gpu: &Gpu) -> usize {
        self.size[0] * self.size[1] / (self.each[0] * self.each[1]) * self.grain(gpu)[1]
    }

    /// The workgroups that make one result.
    pub fn groups(&self, gpu: &Gpu, [m, n]: [usize; 2]) -> usize {
        let [height, width, _] = self.size(gpu);
        m.div_ceil(height) * n.div_ceil(width)
    }

    fn fits(&self, gpu: &Gpu) -> bool {
        let ([height, width, depth], [tile, subgroup]) = (self.size(gpu), self.grain(gpu));
        let bytes = |rows: usize, columns: usize| 16 * rows * (columns / self.kernel.packet() + 1);
        let slabs = bytes(height, depth).max(bytes(depth, height)) + bytes(depth, width);
        let memory = match self.kernel {
            Kernel::Registers => 0,
            Kernel::Workgroup => self.buffers * slabs,
            Kernel::Cooperative => {
                self.buffers * slabs + self.threads(gpu) / subgroup * tile * (8 * tile + 16)
            }
        };
        // Other devices would spill so many sums, or be slow to compile them.
        let spills = self.kernel == Kernel::Registers && width > 32 && !gpu.suits_lavapipe();
        !spills && memory <= gpu.workgroup_bytes() && self.threads(gpu) <= gpu.max_team()
    }

    /// What fills in its template.
    pub fn defines(&self, gpu: &Gpu, transposed: bool, k: usize) -> Value {
        let ([height, width, mut depth], threads) = (self.size(gpu), self.threads(gpu));
        if self.kernel == Kernel::Registers {
            // Its blocks must lie within the sum, and FXC takes a minute over deep ones.
            let most = if gpu.suits_lavapipe() { k } else { k.min(8) };
            depth = [depth, 16, 8, 4].into_iter().find(|&depth| depth <= most).unwrap_or(1);
        }
        let quads = self.kernel.packet() / 4;
        let slab = |rows: usize, columns: usize| {
            let packets = columns / self.kernel.packet();
            // Eight packets are a line of cache.
            let across = packets.min(8.max(threads / rows));
            json!({
                "rows": rows,
                "packets": packets,
                "grid": [threads / across, across],
                "times": [(rows * across / threads).max(1), packets / across],
            })
        };
        let direction = if transposed { " transposed" } else { "" };
        let slabs = [if transposed { [depth, height] } else { [height, depth] }, [depth, width]];
        let slabs = slabs
            .map(|[rows, columns]| (self.kernel != Kernel::Registers).then(|| slab(rows, columns)));
        json!({
            "op": format!("{height}x{width}x{depth}{direction}"),
            "variant": self.name,
            "height": height,
            "width": width,
            "depth": depth,
            "each": self.each.map(|extent| extent * self.grain(gpu)[0]),
            "buffers": self.buffers,
            "quads": quads,
            "a_slab": slabs[0],
            "b_slab": slabs[1],
            "units": gpu.matrix_units().filter(|_| self.kernel == Kernel::Cooperative),
            "transposed": transposed,
        })
    }
}

/// The names of the tiles that matrix products can use on this device; see [`Gpu::with_variant`].
pub fn gemm_variants(gpu: &Gpu) -> Vec<&'static str> {
    let kernel = gpu.matrix_units().map_or(Kernel::plain(gpu), |_| Kernel::Cooperative);
    kernel.tiles(gpu).map(|tile| tile.name.as_str()).collect()
}
