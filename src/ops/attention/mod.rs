//! Multi-head self-attention that never stores its scores.

mod cooperative;

use serde_json::json;

use crate::gpu::{Launch, Shader, Tiling};
use crate::tensor::{DType, Tensor};

/// The numbers that a tile may hold: all the workgroup memory that every device has.
const TILE_VALUES: usize = 4096;

/// The inputs of the kernels; see `attention/heads.wgsl`.
struct Heads {
    qkv: Tensor,
    relative: Option<Tensor>,
    count: usize,
}

impl Heads {
    /// Runs one of the kernels, with a workgroup per block of tokens and head.
    fn run(&self, file: &'static str, queries: bool, bind: impl FnOnce(Launch) -> Launch) {
        let [samples, tokens, width] = self.qkv.dims();
        let (gpu, depth) = (self.qkv.gpu(), width / (3 * self.count));
        let (owned, vector) = match gpu.tiling() {
            // Each broadcast then serves several products.
            Tiling::Registers => {
                (if tokens > gpu.lanes() && depth <= 32 { 2 } else { 1 }, gpu.lanes())
            }
            Tiling::Workgroup => (1, 32),
        };
        let blocks = tokens.div_ceil(64 * owned);
        let lanes = tokens.div_ceil(blocks * owned).next_multiple_of(vector);
        let defines = json!({
            "lanes": lanes,
            "owned": owned,
            "tile": (TILE_VALUES / (2 * depth)).clamp(1, 64),
            "quads": depth / 4,
            "queries": queries,
            "relative": self.relative.is_some(),
        });
        bind(gpu.launch_own(Shader::new(file, defines)))
            .bind("qkv", &self.qkv)
            .bind_some("relative", self.relative.as_ref())
            .set("tokens", tokens)
            .set("heads", self.count)
            .set("scale", (depth as f64).powf(-0.5))
            .work(4 * self.qkv.size() * tokens)
            .groups(samples * self.count * tokens.div_ceil(lanes * owned));
    }

    fn attend(self) -> Tensor {
        let (qkv, relative) = (self.qkv.clone(), self.relative.clone());
        let [samples, tokens, width] = qkv.dims();
        let out = qkv.empty_as(&[samples, tokens, width / 3]);
        let log_totals = qkv.empty_as(&[samples, tokens, self.count]);
        self.run("attention/forward.wgsl", true, |launch| {
            launch.bind("out", &out).bind("log_totals", &log_totals)
        });
        out.clone().with_gradient(&[Some(&qkv), relative.as_ref()], move |gradient, _| {
            let baselines = out.empty_as(log_totals.shape());
            let qkv_gradient = out.empty_as(self.qkv.shape());
            // A query meets only some of the distances.
            let relative_gradient = self.relative.as_ref().map(|r| r.full_as(r.shape(), 0.0));
            for queries in [true, false] {
                self.run("attention/backward.wgsl", queries, |launch| {
                    launch
                        .bind("out", &out)
                        .bind("log_totals", &log_totals)
                        .bind("out_gradient", &gradient)
                        .bind("baselines", &baselines)
                        .bind("qkv_gradient", &qkv_gradient)
                        .bind_some("relative_gradient", relative_gradient.as_ref())
                });
            }
            vec![Some(qkv_gradient), relative_gradient]
        })
    }
}

impl Tensor {
    /// Attention among the tokens of `[sample, token, 3 * heads * depth]`, which holds all
    /// queries, then all keys, then all values. The depth is a multiple of four.
    ///
    /// `distances`, `[depth, 2 * token]`, gives relative positions as Shaw et al. (2018) do: column
    /// `token + d` is added to a key that lies d tokens after the query.
    pub fn attention(&self, heads: usize, distances: Option<&Tensor>) -> Tensor {
        let [samples, tokens, width] = self.dims();
        assert!(width.is_multiple_of(12 * heads), "{self:?} does not hold {heads} heads");
        assert_eq!(self.dtype(), DType::F32, "attention takes f32");
        if distances.is_none() && cooperative::is_usable(self.gpu(), tokens, width / (3 * heads)) {
            return cooperative::attend(self, heads);
        }
        let relative = distances.map(|distances| {
            assert_eq!(distances.channels(), 2 * tokens, "{distances:?} for {self:?}");
            let queries = self.slice(2, 0..width / 3);
            queries.reshape(&[samples, tokens, heads, width / (3 * heads)]).matmul(distances)
        });
        Heads { qkv: self.clone(), relative, count: heads }.attend()
    }
}
