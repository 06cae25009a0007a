//! Fourier transforms of any length.

use std::cell::RefCell;
use std::collections::HashMap;
use std::f64::consts::TAU;
use std::ops::Range;

use serde_json::{Value, json};

use super::MOST_ITERATIONS;
use crate::gpu::{Gpu, Shader, Tiling};
use crate::tensor::{DType, Tensor};

/// The terms that a direct pass adds in each iteration of its loop.
const RUN: usize = 8;

thread_local! {
    /// The roots of unity of each length so far. They stay on the host, since a tensor kept here
    /// would keep its device open.
    static ROOTS: RefCell<HashMap<usize, Vec<[f32; 2]>>> = RefCell::default();
}

/// The least length from `at_least` on that has no prime factor over 5.
pub fn fast_length(at_least: usize) -> usize {
    let is_fast = |&length: &usize| {
        let divide_out = |mut rest: usize, prime: usize| {
            while rest.is_multiple_of(prime) {
                rest /= prime;
            }
            rest
        };
        [2, 3, 5].into_iter().fold(length, divide_out) == 1
    };
    (at_least.max(1)..).find(is_fast).expect("a power of two is fast")
}

/// The prime factors of `n`, largest first.
fn primes(mut n: usize) -> Vec<usize> {
    let (mut primes, mut trial) = (Vec::new(), 2);
    while n > 1 {
        if n.is_multiple_of(trial) {
            primes.insert(0, trial);
            n /= trial;
        } else {
            trial = if trial * trial > n { n } else { trial + 1 };
        }
    }
    primes
}

/// The largest butterfly that an invocation does in registers.
fn largest_radix(tiling: Tiling) -> usize {
    // A CPU spills whole vectors, which costs less than another pass of loads lane by lane.
    if tiling == Tiling::Registers { 64 } else { 16 }
}

/// The radix of each pass: the primes over `largest`, then the others in few and even products.
fn radices(length: usize, largest: usize) -> Vec<usize> {
    let (large, small): (Vec<_>, Vec<_>) = primes(length).into_iter().partition(|&p| p > largest);
    let share_out = |passes: usize| {
        let mut products = vec![1; passes];
        for prime in &small {
            *products.iter_mut().min()? *= prime;
        }
        products.iter().all(|&product| product <= largest).then_some(products)
    };
    [large, (0..).find_map(share_out).expect("a pass for each prime fits")].concat()
}

/// The `order` powers of exp(-2 pi i / order).
fn roots_of_unity(order: usize) -> impl Iterator<Item = [f64; 2]> {
    (0..order).map(move |power| {
        let (sin, cos) = (-TAU * power as f64 / order as f64).sin_cos();
        // Exact zeros let a compiler drop products.
        [cos, sin].map(|own| if own.abs() < 1e-15 { 0.0 } else { own })
    })
}

/// The roots of unity of each of `lengths`, one table after another.
fn tables(gpu: &Gpu, lengths: &[usize]) -> Tensor {
    let mut all = Vec::new();
    ROOTS.with_borrow_mut(|known| {
        for &n in lengths {
            all.extend_from_slice(known.entry(n).or_insert_with(|| {
                roots_of_unity(n).map(|own| own.map(|part| part as f32)).collect()
            }));
        }
    });
    Tensor::new(gpu, &[all.len(), 2], all.as_flattened())
}

/// What fills in `butterfly.wgsl`.
pub(crate) fn butterfly(radix: usize, outer: usize) -> Value {
    let (mut stages, mut done) = (Vec::new(), 1);
    while done < radix {
        let rest = if done < outer { outer } else { radix } / done;
        let factor = if rest.is_multiple_of(4) { 4 } else { primes(rest)[0] };
        stages.push([factor, done]);
        done *= factor;
    }
    json!({ "radix": radix, "outer": outer, "stages": stages, "turns": Vec::from_iter(roots_of_unity(radix)) })
}

impl Tensor {
    /// The unitary Fourier transform over `axes`, with exp(-i...). The last axis, which is not among
    /// them, holds complex numbers as (re, im) pairs. It is quickest at a [`fast_length`].
    pub fn fft(&self, axes: Range<usize>) -> Tensor {
        self.fourier(axes, 1.0)
    }

    /// The inverse of [`fft`](Self::fft), which is also its gradient.
    pub fn ifft(&self, axes: Range<usize>) -> Tensor {
        self.fourier(axes, -1.0)
    }

    fn fourier(&self, axes: Range<usize>, sign: f64) -> Tensor {
        let (gpu, shape) = (self.gpu(), self.shape());
        assert!(
            self.dtype() == DType::F32
                && self.channels().is_multiple_of(2)
                && axes.end < shape.len(),
            "cannot transform axes {axes:?} of {self:?}"
        );
        let lengths = &shape[axes.clone()];
        if self.size() == 0 || lengths.iter().all(|&length| length == 1) {
            return self.clone();
        }
        let (roots, largest) = (tables(gpu, lengths), largest_radix(gpu.tiling()));
        let (mut x, mut table, numbers) = (self.detach(), 0, self.size() / 2);
        for (axis, &length) in axes.clone().zip(lengths) {
            let mut done = 1;
            for radix in radices(length, largest) {
                assert!(radix <= RUN * MOST_ITERATIONS, "{self:?} has too large a prime factor");
                let (shader, count, terms) = if radix <= largest {
                    (
                        Shader::new("fft.wgsl", butterfly(radix, 1)),
                        numbers / radix,
                        radix.ilog2() as usize,
                    )
                } else {
                    (Shader::new("fft.wgsl", json!({ "run": RUN })), numbers, radix)
                };
                let out = x.empty_as(shape);
                gpu.launch_own(shader)
                    .bind("x", &x)
                    .bind("roots", &roots)
                    .bind("out", &out)
                    .set("count", count)
                    .set("radix", radix)
                    .set("rest", length / (done * radix))
                    .set("done", done)
                    .set("inner", shape[axis + 1..].iter().product::<usize>() / 2)
                    .set("table", table)
                    .set("sign", sign)
                    .set("scale", (radix as f64).sqrt().recip())
                    .work(8 * numbers * terms)
                    .invocations(count);
                (x, done) = (out, done * radix);
            }
            table += length;
        }
        x.with_unary_gradient(self, move |gradient| gradient.fourier(axes, -sign))
    }
}
