//! Arithmetic and functions applied element by element, with NumPy's broadcasting.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::strided::View;
use crate::gpu::Gpu;
use crate::tensor::{DType, Tensor};

/// Runs one case of `elementwise.wgsl`, off the tape.
fn apply(op: &str, inputs: &[&Tensor]) -> Tensor {
    let rank = inputs.iter().map(|input| input.shape().len()).max().unwrap_or(0);
    let mut shape = vec![1; rank];
    for input in inputs {
        for (extent, &own) in shape.iter_mut().rev().zip(input.shape().iter().rev()) {
            *extent = own.max(*extent);
        }
    }
    let out = inputs[0].empty_as(&shape);
    let views: Vec<_> = inputs.iter().map(|input| View::of(input).broadcast(&shape)).collect();
    View::of(&out).compute(op, &views, [0.0; 2]);
    out
}

/// Runs `op` on the tape. `slope(i, gradient)` is the gradient in input i at the result's shape.
fn differentiable(
    op: &str,
    inputs: &[&Tensor],
    slope: impl Fn(usize, &Tensor) -> Tensor + 'static,
) -> Tensor {
    let shapes: Vec<_> = inputs.iter().map(|input| input.shape().to_vec()).collect();
    let traced: Vec<_> = inputs.iter().copied().map(Some).collect();
    apply(op, inputs).with_gradient(&traced, move |gradient, needed| {
        let part = |i: usize| needed[i].then(|| slope(i, &gradient).sum_to(&shapes[i]));
        (0..shapes.len()).map(part).collect()
    })
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident => $op:literal,)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Tensor {
            let x = self.clone();
            differentiable($op, &[self], move |_, g| apply(concat!($op, "_slope"), &[&x, g]))
        }
    )*};
}

impl Tensor {
    /// A tensor with `value` everywhere.
    pub fn full(gpu: &Gpu, shape: &[usize], dtype: DType, value: f64) -> Tensor {
        let out = Tensor::empty(gpu, shape, dtype);
        View::of(&out).compute("fill", &[], [0.0, value]);
        out
    }

    /// A [`full`](Self::full) tensor with this one's device and type.
    pub fn full_as(&self, shape: &[usize], value: f64) -> Tensor {
        Tensor::full(self.gpu(), shape, self.dtype(), value)
    }

    /// `scale * self + shift`.
    pub fn affine(&self, scale: f64, shift: f64) -> Tensor {
        let out = self.empty_as(self.shape());
        View::of(&out).compute("affine", &[View::of(self)], [scale, shift]);
        out.with_unary_gradient(self, move |g| if scale == 1.0 { g } else { g * scale })
    }

    /// Each element, or the nearer of `low` and `high` if it lies outside them.
    pub fn clamp(&self, low: f64, high: f64) -> Tensor {
        let (x, out) = (self.clone(), self.empty_as(self.shape()));
        View::of(&out).compute("clamp", &[View::of(self)], [low, high]);
        out.with_unary_gradient(self, move |g| {
            let slope = g.empty_as(g.shape());
            View::of(&slope).compute("clamp_slope", &[View::of(&x), View::of(&g)], [low, high]);
            slope
        })
    }

    /// `self * factor + addend` in one pass.
    pub fn mul_add(&self, factor: &Tensor, addend: &Tensor) -> Tensor {
        let others = [factor.clone(), self.clone()];
        differentiable("multiply_add", &[self, factor, addend], move |i, g| match others.get(i) {
            Some(other) => g * other,
            None => g.clone(),
        })
    }

    /// `self` where `mask` is not zero, and zero elsewhere. Unlike a product, this removes NaN.
    pub fn masked(&self, mask: &Tensor) -> Tensor {
        let mask = mask.detach();
        differentiable("masked", &[self, &mask.clone()], move |_, g| g.masked(&mask))
    }

    functions! {
        /// The square.
        square => "square",
        /// The square root.
        sqrt => "sqrt",
        /// The absolute value.
        abs => "abs",
        /// The exponential (f32 only).
        exp => "exp",
        /// The natural logarithm (f32 only).
        ln => "log",
        /// The sine (f32 only).
        sin => "sin",
        /// The cosine (f32 only).
        cos => "cos",
        /// x times its logistic function (f32 only).
        silu => "silu",
        /// The Gaussian error linear unit in its tanh form (f32 only).
        gelu => "gelu",
    }
}

fn add(a: &Tensor, b: &Tensor) -> Tensor {
    differentiable("add", &[a, b], |_, g| g.clone())
}

fn sub(a: &Tensor, b: &Tensor) -> Tensor {
    differentiable("subtract", &[a, b], |i, g| if i == 0 { g.clone() } else { -g })
}

fn mul(a: &Tensor, b: &Tensor) -> Tensor {
    let others = [b.clone(), a.clone()];
    differentiable("multiply", &[a, b], move |i, g| g * &others[i])
}

fn div(a: &Tensor, b: &Tensor) -> Tensor {
    let (dividend, divisor) = (a.clone(), b.clone());
    differentiable("divide", &[a, b], move |i, g| match i {
        0 => g / &divisor,
        _ => apply("divisor_slope", &[&divisor, g, &dividend]),
    })
}

/// Implements the operators for a tensor, owned or borrowed, with a tensor or a number.
macro_rules! operators {
    ($($left:ty),*) => {$(
        operators!($left: Add add, |value| (1.0, value));
        operators!($left: Sub sub, |value: f64| (1.0, -value));
        operators!($left: Mul mul, |value| (value, 0.0));
        operators!($left: Div div, |value: f64| (1.0 / value, 0.0));
        impl Neg for $left {
            type Output = Tensor;
            fn neg(self) -> Tensor {
                self.affine(-1.0, 0.0)
            }
        }
    )*};
    ($left:ty: $trait:ident $name:ident, $as_affine:expr) => {
        impl $trait<&Tensor> for $left {
            type Output = Tensor;
            fn $name(self, other: &Tensor) -> Tensor {
                $name(&self, other)
            }
        }
        impl $trait<Tensor> for $left {
            type Output = Tensor;
            fn $name(self, other: Tensor) -> Tensor {
                $name(&self, &other)
            }
        }
        impl $trait<f64> for $left {
            type Output = Tensor;
            fn $name(self, value: f64) -> Tensor {
                let (scale, shift) = $as_affine(value);
                self.affine(scale, shift)
            }
        }
    };
}
operators!(Tensor, &Tensor);
