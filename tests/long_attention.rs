//! Attention over a sequence whose score matrix alone would fill a gibibyte.

use fieldwright::Tape;
use fieldwright::ops::Random;

use crate::common;

#[test]
fn attention_over_16384_tokens_needs_little_memory() {
    let (gpu, tokens, depth) = (common::gpu(), 16_384, 16);
    let tape = Tape::new();
    let qkv = tape.watch(&Random::new(&gpu, 0, 0, 0).normal("input", &[1, tokens, 3 * depth]));
    let output = qkv.attention(1, None);
    let (x, found) = (qkv.read_f64().unwrap(), output.read_f64().unwrap());
    let gradient = tape.gradient(&output.sum(), &qkv).read_f64().unwrap();
    assert!(gpu.peak_bytes() < 32 << 20, "{} bytes", gpu.peak_bytes());

    let part = |token: usize, part: usize| &x[(3 * token + part) * depth..][..depth];
    for query in [0, tokens - 1] {
        let score =
            |key| part(query, 0).iter().zip(part(key, 1)).map(|(a, b)| a * b / 4.0).sum::<f64>();
        let weights = Vec::from_iter((0..tokens).map(|key| score(key).exp()));
        let total: f64 = weights.iter().sum();
        let mean = |of: &dyn Fn(usize) -> f64| {
            (0..tokens).map(|key| weights[key] / total * of(key)).sum::<f64>()
        };
        assert!((found[query * depth] - mean(&|key| part(key, 2)[0])).abs() < 1e-5);
        let (value, key) = (|i| part(i, 2).iter().sum::<f64>(), |i| part(i, 1)[0] / 4.0);
        let slope = mean(&|i| value(i) * key(i)) - mean(&value) * mean(&key);
        assert!((gradient[3 * query * depth] - slope).abs() < 1e-5);
    }
    // Each query's weights add up to one, and reach the values as their gradient.
    let reached: f64 = (0..tokens).map(|token| gradient[(3 * token + 2) * depth]).sum();
    assert!((reached / tokens as f64 - 1.0).abs() < 1e-4);
}
