//! The operations written plainly, in f64, sharing no code with the device's.

use std::f64::consts::TAU;
use std::ops::Range;

use ndarray::{Array2, Axis, IxDyn, indices};

use crate::ops::{Activation, Window};
use crate::selftest::compare::Array;

pub fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

pub fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

pub fn reshape(x: &Array, shape: &[usize]) -> Array {
    x.to_shape(shape).expect("the sizes agree").into_owned()
}

pub fn sum_to(x: &Array, shape: &[usize]) -> Array {
    let summed = (0..x.ndim()).filter(|&axis| shape[axis] < x.shape()[axis]);
    summed.fold(x.clone(), |x, axis| x.sum_axis(Axis(axis)).insert_axis(Axis(axis)))
}

/// `[batch, m, k]` times `[batch or 1, k, n]`.
pub fn matmul(a: &Array, b: &Array) -> Array {
    let &[batch, m, k] = a.shape() else { panic!("a has three axes") };
    let b = reshape(b, &[b.len() / (k * b.shape()[b.ndim() - 1]), k, b.shape()[b.ndim() - 1]]);
    let element = |(s, i, j)| (0..k).map(|l| a[[s, i, l]] * b[[s % b.shape()[0], l, j]]).sum();
    ndarray::Array3::from_shape_fn((batch, m, b.shape()[2]), element).into_dyn()
}

pub fn conv(x: &Array, kernel: &Array, window: &Window) -> Array {
    let axes = window.stride.len();
    let pixels = Vec::from_iter((0..axes).map(|axis| {
        let room = x.shape()[axis + 1] + 2 * window.padding[axis];
        (room - kernel.shape()[axis]) / window.stride[axis] + 1
    }));
    let [inputs, outputs] = [kernel.shape()[axes], kernel.shape()[axes + 1]];
    let rows = [&x.shape()[..1], &pixels].concat();
    let taps = reshape(kernel, &[kernel.len() / (inputs * outputs), inputs, outputs]);
    let x_rows = reshape(x, &[x.len() / inputs, inputs]);
    let mut out = Array2::zeros((rows.iter().product(), outputs));
    for (tap, weights) in indices(&kernel.shape()[..axes]).into_iter().zip(taps.outer_iter()) {
        // The row of x that this tap meets at each pixel of the result, unless that is padding.
        let source = |at: IxDyn| {
            (0..axes).try_fold(at[0], |row, axis| {
                let place = (at[axis + 1] * window.stride[axis] + tap[axis])
                    .checked_sub(window.padding[axis])?;
                (place < x.shape()[axis + 1]).then(|| row * x.shape()[axis + 1] + place)
            })
        };
        let mut met = Array2::zeros((out.nrows(), inputs));
        for (mut row, source) in
            met.outer_iter_mut().zip(indices(&rows[..]).into_iter().map(source))
        {
            source.inspect(|&source| row.assign(&x_rows.index_axis(Axis(0), source)));
        }
        out += &met.dot(&weights.to_shape((inputs, outputs)).expect("a tap is a matrix"));
    }
    reshape(&out.into_dyn(), &[&rows[..], &[outputs]].concat())
}

/// Normalises `[sample, row, channel]` within `bands` of rows by `groups` of channels.
pub fn norm(x: &Array, modulation: &Array, [bands, groups]: [usize; 2], then: Activation) -> Array {
    let &[samples, rows, channels] = x.shape() else { panic!("x has three axes") };
    let sets = reshape(x, &[samples, bands, rows / bands, groups, channels / groups]);
    let per_set = [samples, bands, 1, groups, 1];
    let count = (rows / bands * channels / groups) as f64;
    let centred = &sets - sum_to(&sets, &per_set) / count;
    let normal = &centred / (sum_to(&centred.pow2(), &per_set) / count + 1e-5).sqrt();
    let modulation = reshape(modulation, &[modulation.shape()[0], 2, 1, channels]);
    let y = reshape(&normal, x.shape()) * (&modulation.index_axis(Axis(1), 0) + 1.0)
        + modulation.index_axis(Axis(1), 1);
    if then == Activation::Silu { y.mapv(silu) } else { y }
}

pub fn attention(qkv: &Array, heads: usize, distances: Option<&Array>) -> Array {
    attention_from(0, qkv, heads, distances)
}

/// The result for the tokens from `first` on.
pub fn attention_from(first: usize, qkv: &Array, heads: usize, distances: Option<&Array>) -> Array {
    let &[samples, tokens, width] = qkv.shape() else { panic!("qkv has three axes") };
    let depth = width / (3 * heads);
    let mut out = Array::zeros(vec![samples, tokens - first, heads * depth]);
    for (sample, head, row) in indices((samples, heads, tokens - first)) {
        let token = first + row;
        let part = |part: usize, token: usize, d: usize| {
            qkv[[sample, token, (part * heads + head) * depth + d]]
        };
        let key = |other, d| {
            part(1, other, d) + distances.map_or(0.0, |all| all[[d, tokens + other - token]])
        };
        let score = |other| (0..depth).map(|d| part(0, token, d) * key(other, d)).sum::<f64>();
        let weights: Vec<f64> =
            (0..tokens).map(|other| (score(other) / (depth as f64).sqrt()).exp()).collect();
        let total: f64 = weights.iter().sum();
        for (other, d) in indices((tokens, depth)) {
            out[[sample, row, head * depth + d]] += weights[other] / total * part(2, other, d);
        }
    }
    out
}

pub fn upsample(x: &Array, factors: &[usize]) -> Array {
    factors.iter().enumerate().fold(x.clone(), |x, (axis, factor)| {
        let sources = Vec::from_iter((0..x.shape()[axis + 1] * factor).map(|index| index / factor));
        x.select(Axis(axis + 1), &sources)
    })
}

pub fn downsample(x: &Array, factors: &[usize]) -> Array {
    factors.iter().enumerate().fold(x.clone(), |x, (axis, &factor)| {
        let mut split = x.shape().to_vec();
        split.splice(axis + 1..axis + 2, [x.shape()[axis + 1] / factor, factor]);
        reshape(&x, &split).sum_axis(Axis(axis + 2)) / factor as f64
    })
}

/// The unitary sums of x exp(sign 2 pi i j k / n) over `axes`. The last axis holds (re, im) pairs.
pub fn fourier(x: &Array, axes: Range<usize>, sign: f64) -> Array {
    axes.fold(x.clone(), |x, axis| {
        let (n, inner) = (x.shape()[axis], x.shape()[axis + 1..].iter().product::<usize>());
        let angles = Vec::from_iter((0..n).map(|k| (sign * TAU * k as f64 / n as f64).sin_cos()));
        let values = Vec::from_iter(x.iter().copied());
        let element = |at: usize| {
            let (k, re) = (at / inner % n, at - at / inner % n * inner - at % 2);
            let term = |j: usize| {
                let (sin, cos) = angles[j * k % n];
                complex_product([cos, sin], [0, 1].map(|part| values[re + j * inner + part]))
                    [at % 2]
            };
            (0..n).map(term).sum::<f64>() / (n as f64).sqrt()
        };
        Array::from_shape_vec(x.shape(), (0..x.len()).map(element).collect()).expect("it fits")
    })
}

fn complex_product([a, b]: [f64; 2], [c, d]: [f64; 2]) -> [f64; 2] {
    [a * c - b * d, a * d + b * c]
}

pub fn sparse(rows: &[Vec<(usize, f64)>], x: &Array) -> Array {
    Array::from_shape_fn(vec![x.shape()[0], rows.len(), x.shape()[2]], |at| {
        rows[at[1]].iter().map(|&(column, weight)| weight * x[[at[0], column, at[2]]]).sum()
    })
}

pub fn mix_modes(x: &Array, matrices: &Array, adjoint: bool) -> Array {
    let &[modes, frames, fields, rank, _] = matrices.shape() else { panic!("it has five axes") };
    let (channels, sign) = (x.shape()[3], if adjoint { -1.0 } else { 1.0 });
    let [first, third] = if adjoint { [rank, 1] } else { [frames, fields] };
    let mut out = Array::zeros(vec![first, modes, third, channels]);
    for (k, t, f, r, c) in indices((modes, frames, fields, rank, channels)) {
        let (from, to) = if adjoint { ([t, f], [r, 0]) } else { ([r, 0], [t, f]) };
        let m = [matrices[[k, t, f, r, 0]], sign * matrices[[k, t, f, r, 1]]];
        let z = [0, 1].map(|part| x[[from[0], k, from[1], c - c % 2 + part]]);
        out[[to[0], k, to[1], c]] += complex_product(m, z)[c % 2];
    }
    out
}
