//! The cases for operations. Each names its inputs' shapes, the operation and its reference.

use anyhow::ensure;
use ndarray::{Axis, Slice};

use super::compare::{Array, Precision, compare, random_array};
use super::{Case, reference};
use crate::ops::{Activation, Epilogue, Pyramid, Random, Window};
use crate::tensor::{Tensor, checkpoint};

/// One more than a dispatch's limit of workgroups, and a few.
const MANY: usize = 65_540;

pub(super) fn check_in(
    precision: Precision,
    name: &str,
    shapes: &[&[usize]],
    device: impl Fn(&[Tensor]) -> Tensor + 'static,
    host: impl Fn(&[Array]) -> Array + 'static,
) -> Case {
    let shapes: Vec<Vec<usize>> = shapes.iter().map(|shape| shape.to_vec()).collect();
    Case::new(format!("{name} {:?} {shapes:?}", precision.dtype), move |gpu| {
        let inputs: Vec<Array> =
            shapes.iter().zip(10..).map(|(shape, seed)| random_array(shape, seed)).collect();
        compare(gpu, &inputs, precision, |x| Ok(device(x)), &host)
    })
}

fn check(
    name: &str,
    shapes: &[&[usize]],
    device: impl Fn(&[Tensor]) -> Tensor + 'static,
    host: impl Fn(&[Array]) -> Array + 'static,
) -> Case {
    check_in(Precision::F32, name, shapes, device, host)
}

pub(super) fn cases(has_f64: bool) -> Vec<Case> {
    let mut cases = arithmetic(Precision::F32);
    if has_f64 {
        cases.extend(arithmetic(Precision::F64));
    }
    cases.extend(
        [functions(), layouts(), products(), convolutions(), norms(), attention(), random()]
            .into_iter()
            .flatten(),
    );
    cases
}

#[rustfmt::skip]
fn arithmetic(p: Precision) -> Vec<Case> {
    let sum_to = |from: &[usize], to: &'static [usize]| {
        check_in(p, "sum", &[from], |x| x[0].sum_to(to), |x| reference::sum_to(&x[0], to))
    };
    let positive = |x: &Array| x.mapv(|value| f64::from(value > 0.0));
    vec![
        check_in(p, "add", &[&[3, 1, 8], &[5, 8]], |x| &x[0] + &x[1], |x| &x[0] + &x[1]),
        check_in(p, "subtract", &[&[1031], &[]], |x| &x[0] - &x[1], |x| &x[0] - &x[1]),
        check_in(p, "multiply", &[&[7, 12], &[7, 1]], |x| &x[0] * &x[1], |x| &x[0] * &x[1]),
        check_in(p, "divide", &[&[2, 3, 5], &[3, 1]], |x| &x[0] / (&x[1] + 2.0), |x| &x[0] / (&x[1] + 2.0)),
        check_in(p, "affine", &[&[13]], |x| -x[0].affine(3.0, 0.5), |x| -(&x[0] * 3.0 + 0.5)),
        check_in(p, "multiply-add", &[&[4, 8], &[8], &[4, 1]], |x| x[0].mul_add(&x[1], &x[2]), |x| &x[0] * &x[1] + &x[2]),
        check_in(p, "shared input", &[&[9]], |x| &x[0] * &x[0] + x[0].square(), |x| x[0].pow2() * 2.0),
        check_in(p, "sqrt", &[&[12]], |x| (&x[0] + 2.0).sqrt(), |x| (&x[0] + 2.0).sqrt()),
        check_in(p, "abs", &[&[11]], |x| x[0].abs(), |x| x[0].abs()),
        check_in(p, "mask", &[&[6, 4], &[6, 1]], |x| x[0].masked(&(x[1].abs() + &x[1])), move |x| &x[0] * positive(&x[1])),
        check_in(p, "mean", &[&[131, 3]], |x| (&x[0] + 1.0).mean(), |x| ndarray::arr0(x[0].sum() / 393.0 + 1.0).into_dyn()),
        sum_to(&[3, 20_011, 4], &[3, 1, 4]),
        sum_to(&[700, 68], &[1, 68]),
        sum_to(&[37, 300], &[37, 1]),
        sum_to(&[5, 2, 3, 7, 2], &[1, 2, 1, 1, 2]),
    ]
}

#[rustfmt::skip]
fn functions() -> Vec<Case> {
    // Vulkan promises sine and cosine only to 2^-11.
    let angles = Precision { value: 5e-4, gradient: 1e-3, ..Precision::F32 };
    vec![
        check("exp", &[&[12]], |x| x[0].exp(), |x| x[0].exp()),
        check("ln", &[&[7]], |x| (&x[0] + 2.0).ln(), |x| (&x[0] + 2.0).ln()),
        check_in(angles, "sin", &[&[12]], |x| (&x[0] * 3.0).sin(), |x| (&x[0] * 3.0).sin()),
        check_in(angles, "cos", &[&[7]], |x| (&x[0] * 3.0).cos(), |x| (&x[0] * 3.0).cos()),
        check("silu", &[&[44]], |x| (&x[0] * 4.0).silu(), |x| (&x[0] * 4.0).mapv(reference::silu)),
        check("silu far out", &[&[9]], |x| (&x[0] * 300.0).silu(), |x| (&x[0] * 300.0).mapv(reference::silu)),
        check("gelu", &[&[45]], |x| (&x[0] * 4.0).gelu(), |x| (&x[0] * 4.0).mapv(reference::gelu)),
        check("clamp", &[&[44]], |x| x[0].clamp(-0.25, 0.5), |x| x[0].clamp(-0.25, 0.5)),
        check("checkpoint", &[&[5], &[5]], |x| checkpoint(x, |x| (&x[0] * &x[1]).exp()) * &x[0], |x| (&x[0] * &x[1]).exp() * &x[0]),
        check("multiply", &[&[MANY, 1], &[257]], |x| &x[0] * &x[1], |x| &x[0] * &x[1]).large(),
        check("sum", &[&[2, 65 * MANY + 1]], |x| x[0].sum_to(&[1, 65 * MANY + 1]), |x| x[0].sum_axis(Axis(0)).insert_axis(Axis(0))).large(),
    ]
}

#[rustfmt::skip]
fn layouts() -> Vec<Case> {
    let join = |x: &[Array], axis| ndarray::concatenate(Axis(axis), &Vec::from_iter(x.iter().map(|array| array.view()))).expect("they fit");
    let up = |shape: &[usize], f: &'static [usize]| check("upsample", &[shape], |x| x[0].upsample(f), |x| reference::upsample(&x[0], f));
    let down = |shape: &[usize], f: &'static [usize]| check("downsample", &[shape], |x| x[0].downsample(f), |x| reference::downsample(&x[0], f));
    vec![
        check("permute", &[&[2, 3, 5, 4]], |x| x[0].permute(&[2, 0, 3, 1]), |x| x[0].clone().permuted_axes(vec![2, 0, 3, 1])),
        check("slice", &[&[3, 7, 4]], |x| x[0].slice(1, 2..5), |x| x[0].slice_axis(Axis(1), Slice::from(2..5)).to_owned()),
        check("pad", &[&[2, 5]], |x| x[0].pad(1, 1, 2), move |x| join(&[Array::zeros(vec![2, 1]), x[0].clone(), Array::zeros(vec![2, 2])], 1)),
        check("concat", &[&[2, 3, 4], &[2, 3, 1], &[2, 3, 8]], |x| Tensor::concat(x, 2), move |x| join(x, 2)),
        check("concat", &[&[1, 8], &[5, 8]], |x| Tensor::concat(x, 0), move |x| join(x, 0)),
        up(&[2, 5, 3], &[3]),
        up(&[2, 2, 3, 2, 4], &[2, 2, 2]),
        down(&[2, 4, 9, 3], &[2, 3]),
        down(&[1, 3, 4, 6, 8], &[1, 2, 2]),
    ]
}

pub(super) fn gelu_linear(precision: Precision) -> Case {
    check_in(
        precision,
        "linear after GELU",
        &[&[2, 35, 16], &[16, 603]],
        |x| (&x[0] * 3.0).gelu_linear(&x[1], Epilogue::default()),
        |x| reference::matmul(&(&x[0] * 3.0).mapv(reference::gelu), &x[1]),
    )
}

fn products() -> Vec<Case> {
    let matmul = |a: &[usize], b: &[usize]| {
        check("matmul", &[a, b], |x| x[0].matmul(&x[1]), |x| reference::matmul(&x[0], &x[1]))
    };
    let linear = |[m, k, n]: [usize; 3]| {
        check(
            "linear",
            &[&[1, m, k], &[k, n], &[n], &[1, m, n]],
            |x| x[0].linear(&x[1], Epilogue { bias: Some(&x[2]), residual: Some(&x[3]) }),
            |x| reference::matmul(&x[0], &x[1]) + &x[2] + &x[3],
        )
    };
    vec![
        matmul(&[1, 1, 1], &[1, 1]),
        matmul(&[1, 67, 19], &[19, 131]),
        matmul(&[2, 70, 72], &[72, 68]),
        matmul(&[3, 5, 7], &[3, 7, 2]),
        linear([9, 12, 20]),
        linear([6, 5, 3]),
        linear([3, 1100, 8]),
        gelu_linear(Precision::F32),
        // A sum too long for one invocation, and for Mesa 22's loops.
        linear([2, 70_001, 3]),
        matmul(&[MANY, 2, 3], &[MANY, 3, 2]).large(),
    ]
}

fn convolutions() -> Vec<Case> {
    let conv = |x: &[usize], kernel: &[usize], stride: &[usize], padding: &[usize]| {
        let window = Window { stride: stride.to_vec(), padding: padding.to_vec() };
        let (name, same) = (format!("conv {window:?}"), window.clone());
        check(
            &name,
            &[x, kernel, &kernel[kernel.len() - 1..]],
            move |x| x[0].conv(&x[1], &window, Epilogue { bias: Some(&x[2]), residual: None }),
            move |x| reference::conv(&x[0], &x[1], &same) + &x[2],
        )
    };
    vec![
        conv(&[2, 17, 3], &[5, 3, 2], &[1], &[2]),
        conv(&[3, 301, 4], &[3, 4, 4], &[2], &[1]),
        conv(&[1, 40, 4], &[31, 4, 4], &[1], &[15]),
        conv(&[2, 11, 2], &[2, 2, 3], &[3], &[0]),
        conv(&[2, 5, 7, 8], &[3, 3, 8, 12], &[1, 1], &[1, 1]),
        conv(&[1, 7, 9, 1], &[3, 4, 1, 5], &[2, 3], &[1, 3]),
        conv(&[2, 4, 6, 4], &[2, 2, 4, 8], &[2, 2], &[0, 0]),
        conv(&[2, 3, 4, 5, 4], &[3, 3, 3, 4, 4], &[1, 1, 1], &[1, 1, 1]),
        conv(&[1, 4, 1, 7, 3], &[3, 3, 3, 3, 2], &[2, 2, 2], &[1, 1, 1]),
        check(
            "conv",
            &[&[1, 100 * MANY, 1], &[2, 1, 1]],
            |x| {
                x[0].conv(&x[1], &Window { stride: vec![1], padding: vec![0] }, Epilogue::default())
            },
            |x| {
                let shifted = |range: Slice| x[0].slice_axis(Axis(1), range);
                &shifted(Slice::from(..-1)) * x[1][[0, 0, 0]]
                    + &shifted(Slice::from(1..)) * x[1][[1, 0, 0]]
            },
        )
        .large(),
    ]
}

fn norms() -> Vec<Case> {
    // The offset is large beside the spread, which a one-pass variance must survive.
    let group = |x: [usize; 3], modulated: usize, groups: usize, then: Activation| {
        check(
            "group norm",
            &[&x, &[modulated, 2 * x[2]]],
            move |x| (&x[0] + 8.0).group_norm(groups, &x[1], then),
            move |x| reference::norm(&(&x[0] + 8.0), &x[1], [1, groups], then),
        )
    };
    let layer = |x: [usize; 3], modulated: usize, then: Activation| {
        check(
            "layer norm",
            &[&x, &[modulated, 2 * x[2]]],
            move |x| x[0].layer_norm(&x[1], then),
            move |v| reference::norm(&v[0], &v[1], [x[1], 1], then),
        )
    };
    vec![
        group([3, 37, 16], 3, 2, Activation::Silu),
        group([2, 4501, 16], 2, 2, Activation::Silu),
        group([2, 701, 6], 1, 2, Activation::Identity),
        layer([2, 5, 300], 2, Activation::Identity),
        layer([3, 2, 7], 1, Activation::Silu),
        layer([2, MANY / 2, 8], 2, Activation::Identity).large(),
    ]
}

fn attention() -> Vec<Case> {
    let attention = |shape: [usize; 3], heads: usize, gain: f64| {
        let device = move |x: &[Tensor]| (&x[0] * gain).attention(heads, None);
        check("attention", &[&shape], device, move |x| {
            reference::attention(&(&x[0] * gain), heads, None)
        })
    };
    vec![
        attention([2, 135, 48], 2, 1.0),
        attention([1, 5, 12], 1, 4.0),
        attention([3, 1, 36], 3, 1.0),
        check(
            "relative attention",
            &[&[3, 11, 48], &[8, 22]],
            |x| x[0].attention(2, Some(&x[1])),
            |x| reference::attention(&x[0], 2, Some(&x[1])),
        ),
        attention([MANY, 2, 12], 1, 1.0).large(),
    ]
}

fn random() -> Vec<Case> {
    let moments = |elements: usize| {
        Case::new(format!("random moments {elements}"), move |gpu| {
            let (random, shape) = (Random::new(gpu, 7, 3, 0), [2, elements]);
            let (normal, uniform) =
                (random.normal("a", &shape).read_f64()?, random.uniform("a", &shape).read_f64()?);
            let other = random.normal("b", &shape).read_f64()?;
            // Each has its expectation and its standard deviation.
            type Statistic<'a> = (&'a str, &'a dyn Fn(usize) -> f64, f64, f64);
            let statistics: [Statistic<'_>; 7] = [
                ("mean", &|i| normal[i], 0.0, 1.0),
                ("variance", &|i| normal[i].powi(2), 1.0, 1.5),
                ("fourth moment", &|i| normal[i].powi(4), 3.0, 10.0),
                ("uniform variance", &|i| (uniform[i] - 0.5).powi(2), 1.0 / 12.0, 0.08),
                ("neighbours' product", &|i| normal[i] * normal[i + 1], 0.0, 1.0),
                ("samples' product", &|i| normal[i] * normal[i + elements], 0.0, 1.0),
                ("purposes' product", &|i| normal[i] * other[i], 0.0, 1.0),
            ];
            for (name, value, expected, deviation) in statistics {
                let found = (0..elements).map(value).sum::<f64>() / elements as f64;
                let slack = 5.0 * deviation / (elements as f64).sqrt();
                ensure!(
                    (found - expected).abs() <= slack,
                    "the {name} is {found}, expected {expected}"
                );
            }
            Ok(())
        })
    };
    let splitting = Case::new("random splitting", |gpu| {
        let draw = |step, first, samples| {
            Random::new(gpu, 1, step, first).normal("a", &[samples, 7]).read()
        };
        ensure!(draw(0, 0, 5)?[21..] == draw(0, 3, 2)?, "a sample's numbers depend on its batch");
        ensure!(draw(0, 0, 5)? != draw(1, 0, 5)?, "two steps have the same numbers");
        Ok(())
    });
    // A lattice of 2 x 2 has one layer above it, a constant, which all the points then share.
    let pyramid = Case::new("random pyramid", |gpu| {
        let samples = 4000;
        let places = Tensor::new(gpu, &[1, 2, 2], &[0.1, 0.2, 0.9, 0.6]);
        let strengths = places.full_as(&[samples], 0.8);
        let layers =
            Pyramid { places: &places, extents: &[2, 2], layers: 3, strengths: &strengths };
        let noise = Random::new(gpu, 7, 3, 0).pyramid("a", &[samples, 2, 5], layers).read_f64()?;
        for ([i, j], expected) in [([0, 0], 2.64), ([4, 9], 0.64), ([0, 4], 0.0), ([1, 7], 0.0)] {
            let found = noise.chunks(10).map(|x| x[i] * x[j]).sum::<f64>() / samples as f64;
            ensure!(
                (found - expected).abs() <= 0.25,
                "the covariance of {i} and {j} is {found}, expected {expected}"
            );
        }
        Ok(())
    });
    vec![splitting, pyramid, moments(20_001), moments(129 * MANY).large()]
}
