//! Group and layer normalisation, fused with their modulation and activation.

use serde_json::json;

use crate::gpu::{Launch, Shader, Tiling};
use crate::tensor::{DType, Tensor};

/// Added to the variance, as in PyTorch.
const EPSILON: f64 = 1e-5;

/// On a GPU, a set is cut so that an invocation has at most this many rows.
const ROWS_EACH: usize = 32;

/// What follows a normalisation, in the same kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// Nothing.
    Identity,
    /// [`Tensor::silu`].
    Silu,
}

impl Tensor {
    /// Normalises each of `groups` runs of channels over all of a sample, then multiplies by one
    /// plus a scale and adds a shift. `modulation` is `[sample or 1, 2 * channel]`, scales first.
    pub fn group_norm(&self, groups: usize, modulation: &Tensor, then: Activation) -> Tensor {
        assert!(self.channels().is_multiple_of(groups), "{groups} groups do not divide {self:?}");
        Sets::new(self, modulation, [1, groups], then).normalise()
    }

    /// Normalises over the channels alone, and modulates as [`group_norm`](Self::group_norm) does.
    pub fn layer_norm(&self, modulation: &Tensor, then: Activation) -> Tensor {
        let rows = self.size() / (self.shape()[0] * self.channels());
        Sets::new(self, modulation, [rows, 1], then).normalise()
    }
}

/// A tensor cut into the sets that are normalised together; see `norm/sets.wgsl`.
struct Sets {
    x: Tensor,
    modulation: Tensor,
    activation: Activation,
    /// Sets per sample, down the rows and across the channels.
    grid: [usize; 2],
    rows: usize,
    /// Channels per load.
    vector: usize,
    /// Loads per row of a set.
    width: usize,
    /// Invocations per set, down and across.
    team: [usize; 2],
    /// Workgroups per set.
    slices: usize,
}

impl Sets {
    fn new(x: &Tensor, modulation: &Tensor, grid: [usize; 2], activation: Activation) -> Self {
        let (samples, channels) = (x.shape()[0], x.channels());
        assert!(
            matches!(modulation.dims(), [n, c] if (n == 1 || n == samples) && c == 2 * channels),
            "cannot modulate {x:?} with {modulation:?}"
        );
        assert_eq!([x.dtype(), modulation.dtype()], [DType::F32; 2], "normalisation takes f32");
        let rows = x.size() / (samples * channels * grid[0]);
        let vector = if (channels / grid[1]).is_multiple_of(4) { 4 } else { 1 };
        let width = channels / grid[1] / vector;
        let size = x.gpu().team_size(rows * width);
        let across = width.min(size);
        let team = [(size / across).min(rows), across];
        let is_sliced = x.gpu().tiling() == Tiling::Workgroup;
        let slices = if is_sliced { rows.div_ceil(ROWS_EACH * team[0]) } else { 1 };
        let (x, modulation) = (x.clone(), modulation.clone());
        Self { x, modulation, activation, grid, rows, vector, width, team, slices }
    }

    fn count(&self) -> usize {
        self.x.shape()[0] * self.grid[0] * self.grid[1]
    }

    /// Runs a kernel's two passes over the sets: in one launch, unless they are sliced.
    fn run(&self, file: &'static str, modulation_gradient: bool, bind: impl Fn(Launch) -> Launch) {
        let sums = (self.slices > 1).then(|| self.x.empty_as(&[self.count(), self.slices, 2]));
        for op in if self.slices > 1 { &["measures", "applies"][..] } else { &["both"] } {
            bind(self.launch(file, op, modulation_gradient))
                .bind_some("slice_sums", sums.as_ref())
                .groups(self.count() * self.slices);
        }
    }

    fn launch(&self, file: &'static str, op: &str, modulation_gradient: bool) -> Launch {
        let defines = json!({
            "op": op,
            "wide": self.vector == 4,
            "team": self.team[0] * self.team[1],
            "silu": self.activation == Activation::Silu,
            "modulation_gradient": modulation_gradient,
        });
        let channels = self.width * self.grid[1];
        let shared = self.modulation.shape()[0] == 1;
        (self.x.gpu().launch_own(Shader::new(file, defines)))
            .bind("x", &self.x)
            .bind("modulation", &self.modulation)
            .set("rows", self.rows)
            .set("width", self.width)
            .set("channels", channels)
            .set("sets_down", self.grid[0])
            .set("sets_across", self.grid[1])
            .set("slices", self.slices)
            .set("slice_rows", self.rows.div_ceil(self.slices))
            .set("lanes_across", self.team[1])
            .set("modulation_stride", if shared { 0 } else { 2 * channels })
            .set("set_size", self.rows * self.width * self.vector)
            .set("epsilon", EPSILON)
    }

    fn normalise(self) -> Tensor {
        let (x, modulation) = (self.x.clone(), self.modulation.clone());
        let (y, moments) = (x.empty_as(x.shape()), x.empty_as(&[self.count(), 2]));
        self.run("norm/forward.wgsl", false, |launch| {
            launch.bind("y", &y).bind("moments", &moments)
        });
        y.with_gradient(&[Some(&x), Some(&modulation)], move |gradient, needed| {
            let [samples, columns] = self.modulation.dims();
            let bands = self.count() / self.grid[1] * self.slices * self.team[0];
            let parts = needed[1].then(|| gradient.empty_as(&[samples, bands / samples, columns]));
            let x_gradient = gradient.empty_as(gradient.shape());
            self.run("norm/backward.wgsl", needed[1], |launch| {
                launch
                    .bind("moments", &moments)
                    .bind("y_gradient", &gradient)
                    .bind("x_gradient", &x_gradient)
                    .bind_some("modulation_parts", parts.as_ref())
            });
            vec![Some(x_gradient), parts.map(|parts| parts.sum_to(&[samples, 1, columns]))]
        })
    }
}
