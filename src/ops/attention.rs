//! Multi-head self-attention that never stores its scores.

use serde_json::json;

use crate::gpu::{Launch, Shader, Tiling};
use crate::tensor::Tensor;

/// Runs one of the attention kernels over `qkv`, with an invocation per token and head.
fn run(
    file: &'static str,
    queries: bool,
    qkv: &Tensor,
    heads: usize,
    bind: impl FnOnce(Launch) -> Launch,
) {
    let [samples, tokens, width] = qkv.dims();
    let (gpu, depth) = (qkv.gpu(), width / (3 * heads));
    let lanes = match gpu.tiling() {
        Tiling::Registers => gpu.lanes(),
        Tiling::Workgroup => 64,
    };
    let defines = json!({ "lanes": lanes, "quads": depth / 4, "queries": queries });
    bind(gpu.launch(Shader::new(file, defines)))
        .bind("qkv", qkv)
        .set("tokens", tokens)
        .set("heads", heads)
        .set("scale", (depth as f64).powf(-0.5))
        .work(4 * qkv.size() * tokens)
        .groups(samples * heads * tokens.div_ceil(lanes));
}

impl Tensor {
    /// Attention among the tokens of `[sample, token, 3 * heads * depth]`, which holds all
    /// queries, then all keys, then all values. The depth is a multiple of four.
    pub fn attention(&self, heads: usize) -> Tensor {
        let [samples, tokens, width] = self.dims();
        assert!(width.is_multiple_of(12 * heads), "{self:?} does not hold {heads} heads");
        let out = self.empty_as(&[samples, tokens, width / 3]);
        let log_totals = self.empty_as(&[samples, tokens, heads]);
        run("attention/forward.wgsl", true, self, heads, |launch| {
            launch.bind("out", &out).bind("log_totals", &log_totals)
        });
        let qkv = self.clone();
        out.clone().with_unary_gradient(self, move |gradient| {
            let baselines = qkv.empty_as(log_totals.shape());
            let qkv_gradient = qkv.empty_as(qkv.shape());
            for queries in [true, false] {
                run("attention/backward.wgsl", queries, &qkv, heads, |launch| {
                    launch
                        .bind("out", &out)
                        .bind("log_totals", &log_totals)
                        .bind("out_gradient", &gradient)
                        .bind("baselines", &baselines)
                        .bind("qkv_gradient", &qkv_gradient)
                });
            }
            qkv_gradient
        })
    }
}
