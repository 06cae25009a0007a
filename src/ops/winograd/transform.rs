//! The three transforms, which evaluate and interpolate polynomials as Toom and Cook do.

use std::ops::Range;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::gpu::Shader;
use crate::ops::Epilogue;
use crate::tensor::Tensor;

/// Where polynomials are evaluated, beside infinity. These round less than 0, 1, -1, 2 and -2.
const NODES: [f64; 5] = [0.0, 0.625, -0.625, 1.5, -1.5];
pub const POINTS: usize = NODES.len() + 1;
/// The pixels along a tile of the result.
pub const SIDE: usize = 4;

/// The coefficients of the product of x - root, from the constant up, padded to `POINTS`.
fn polynomial(roots: impl Iterator<Item = f64>) -> Vec<f64> {
    let one = (0..POINTS).map(|power| f64::from(power == 0)).collect_vec();
    roots.fold(one, |p, root| {
        (0..POINTS)
            .map(|power| if power == 0 { 0.0 } else { p[power - 1] } - root * p[power])
            .collect()
    })
}

fn other_nodes(node: f64) -> impl Iterator<Item = f64> {
    NODES.into_iter().filter(move |&other| other != node)
}

/// A map from the pixels of a tile to its points, along one axis.
pub struct Transform {
    /// `[point, pixel]`
    matrix: Vec<Vec<f64>>,
    /// How many pixels it starts before the tile.
    halo: usize,
}

impl Transform {
    /// Evaluates a polynomial of `terms` at each node, times `scale` there.
    fn evaluation(terms: i32, scale: impl Fn(f64) -> f64) -> Self {
        let finite =
            NODES.map(|node| (0..terms).map(|power| scale(node) * node.powi(power)).collect());
        let infinite = (0..terms).map(|power| f64::from(power == terms - 1)).collect();
        Self { matrix: finite.into_iter().chain([infinite]).collect(), halo: 0 }
    }

    /// A
    pub fn of_result() -> Self {
        Self::evaluation(SIDE as i32, |_| 1.0)
    }

    /// G
    pub fn of_kernel() -> Self {
        Self::evaluation(3, |node| other_nodes(node).map(|other| 1.0 / (node - other)).product())
    }

    /// B', whose rows are Lagrange's polynomials but for the scales that G has.
    pub fn of_image() -> Self {
        let finite = NODES.map(|node| polynomial(other_nodes(node)));
        Self {
            matrix: finite.into_iter().chain([polynomial(NODES.into_iter())]).collect(),
            halo: 1,
        }
    }

    /// A `run` of the tiles of `[sample, depth, height, width, channel]`, as `[point, tile, depth,
    /// channel]`.
    pub fn spread(self, image: &Tensor, run: Range<usize>) -> Tensor {
        let out = image.empty_as(&[POINTS * POINTS, run.len(), image.shape()[1], image.channels()]);
        let defines = json!({ "op": "spread", "matrix": self.matrix, "halo": self.halo });
        launch(defines, image, run, [image, &out], Epilogue::default());
        out
    }

    /// The transpose of [`spread`](Self::spread), into a `run` of the tiles of `image`. Those must not
    /// overlap, as they do with a halo.
    pub fn collect(
        self,
        points: &Tensor,
        run: Range<usize>,
        epilogue: Epilogue<'_>,
        image: &Tensor,
    ) {
        let column = |pixel: usize| self.matrix.iter().map(|row| row[pixel]).collect_vec();
        let defines = json!({
            "op": "collect",
            "matrix": (0..self.matrix[0].len()).map(column).collect_vec(),
            "has_bias": epilogue.bias.is_some(),
            "has_residual": epilogue.residual.is_some(),
        });
        launch(defines, image, run, [points, image], epilogue);
    }
}

fn launch(
    mut defines: Value,
    image: &Tensor,
    run: Range<usize>,
    [x, out]: [&Tensor; 2],
    epilogue: Epilogue<'_>,
) {
    let [_, depth, height, width, channels] = image.dims();
    defines["lanes"] = image.gpu().lanes().into();
    let count = run.len() * depth * channels / 4;
    (x.gpu().launch_own(Shader::new("winograd.wgsl", defines)))
        .bind("x", x)
        .bind_some("bias", epilogue.bias)
        .bind_some("residual", epilogue.residual)
        .bind("out", out)
        .set("count", count)
        .set("first_tile", run.start)
        .set("channels", channels / 4)
        .set("image", [depth, height, width])
        .set("tiles", [height, width].map(|extent| extent.div_ceil(SIDE)))
        .invocations(count);
}
