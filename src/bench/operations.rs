//! The cases that time one operation, at any sizes.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::Workload;
use super::names::Direction;
use crate::gpu::Gpu;
use crate::ladder::Rung;
use crate::ops::{Activation, Epilogue, Random, Window};
use crate::selftest::compare::{Array, download, ensure_close};
use crate::selftest::reference;
use crate::tensor::{Tape, Tensor};

/// The step of the differences that check a gradient, and how far off they may be.
const STEP: f64 = 0.02;
const GRADIENT_TOLERANCE: f64 = 0.1;

type Function<T> = Box<dyn Fn(&[T]) -> T>;

pub(super) struct Operation {
    /// Each input's shape, and that of the corner at its far end which the host works from.
    inputs: Vec<[Vec<usize>; 2]>,
    device: Function<Tensor>,
    /// The result's far corner, from those of the inputs.
    host: Function<Array>,
    /// The floating-point operations of the forward direction, if they are what limits it.
    products: Option<usize>,
}

fn input(shape: &[usize], corner: &[usize]) -> [Vec<usize>; 2] {
    [shape.to_vec(), Vec::from_iter(shape.iter().zip(corner).map(|(&all, &part)| all.min(part)))]
}

fn corner(x: &Tensor, shape: &[usize]) -> Result<Array> {
    let cut = |x: Tensor, (axis, part): (usize, &usize)| {
        x.slice(axis, x.shape()[axis] - part..x.shape()[axis])
    };
    download(&shape.iter().enumerate().fold(x.clone(), cut))
}

/// How far off a value may be, relative to the largest.
pub(super) fn tolerance(gpu: &Gpu) -> f64 {
    if gpu.matrix_units().is_some() { 4e-3 } else { 1e-4 }
}

impl Operation {
    /// None unless `sizes` are as many as `family` takes.
    pub fn named(family: &str, sizes: &[usize]) -> Option<Self> {
        Some(match (family, sizes) {
            ("matmul", &[m, k, n]) => Self::matmul(Rung::Tuned, [m, k, n]),
            (_, &[m, k, n]) if family.starts_with("ladder-") => {
                Self::matmul(Rung::from_str(&family["ladder-".len()..], false).ok()?, [m, k, n])
            }
            ("conv1d", [_, _, _]) | ("conv2d", [_, _, _, _]) | ("conv3d", [_, _, _, _, _]) => {
                Self::conv(sizes[0], sizes[1], &sizes[2..])
            }
            ("group-norm", [samples, channels, space @ ..]) if channels % 8 == 0 => {
                let (rows, groups) = (space.iter().product(), channels / 8);
                Self::norm([*samples, rows, *channels], [rows, 8], Activation::Silu, Some(groups))
            }
            ("layer-norm", &[samples, rows, channels]) => {
                Self::norm([samples, rows, channels], [4, channels], Activation::Identity, None)
            }
            ("attention", &[samples, heads, tokens, depth]) if depth % 4 == 0 && depth <= 128 => {
                Self {
                    inputs: vec![input(
                        &[samples, tokens, 3, heads, depth],
                        &[1, tokens, 3, 1, depth],
                    )],
                    device: Box::new(move |x| {
                        x[0].reshape(&[samples, tokens, 3 * heads * depth]).attention(heads, None)
                    }),
                    host: Box::new(move |x| {
                        let qkv = reference::reshape(&x[0], &[1, tokens, 3 * depth]);
                        reference::attention_from(tokens.saturating_sub(4), &qkv, 1, None)
                    }),
                    products: Some(4 * samples * heads * tokens * tokens * depth),
                }
            }
            ("fft", &[_, height, width, channels]) if channels % 2 == 0 => Self {
                inputs: vec![input(sizes, &[1, height, width, 2])],
                device: Box::new(|x| x[0].fft(1..3)),
                host: Box::new(|x| reference::fourier(&x[0], 1..3, -1.0)),
                products: None,
            },
            ("add", &[size]) => Self {
                inputs: vec![input(&[size], &[1024]); 2],
                device: Box::new(|x| &x[0] + &x[1]),
                host: Box::new(|x| &x[0] + &x[1]),
                products: None,
            },
            ("gelu", &[size]) => Self {
                inputs: vec![input(&[size], &[1024])],
                device: Box::new(|x| x[0].gelu()),
                host: Box::new(|x| x[0].mapv(reference::gelu)),
                products: None,
            },
            ("sum", &[rows, columns]) => Self {
                inputs: vec![input(&[rows, columns], &[rows, 8])],
                device: Box::new(move |x| x[0].sum_to(&[columns])),
                host: Box::new(|x| x[0].sum_axis(ndarray::Axis(0))),
                products: None,
            },
            _ => return None,
        })
    }

    fn matmul(rung: Rung, [m, k, n]: [usize; 3]) -> Self {
        Self {
            inputs: vec![input(&[1, m, k], &[1, 8, k]), input(&[k, n], &[k, 8])],
            device: Box::new(move |x| rung.multiply(&x[0], &x[1])),
            host: Box::new(|x| reference::matmul(&x[0], &x[1])),
            products: Some(2 * m * k * n),
        }
    }

    /// Three taps along each axis, from `channels` to as many.
    fn conv(samples: usize, channels: usize, space: &[usize]) -> Self {
        let (taps, space) = (vec![3; space.len()], space.to_vec());
        let shape =
            |first: &[usize], middle: &[usize], last: usize| [first, middle, &[last]].concat();
        let image = input(&shape(&[samples], &space, channels), &shape(&[1], &taps, channels));
        let kernel = input(&shape(&taps, &[channels], channels), &shape(&taps, &[channels], 4));
        let products =
            2 * image[0].iter().product::<usize>() * channels * taps.iter().product::<usize>();
        let window = Window::same(&taps);
        let same = window.clone();
        let host = move |x: &[Array]| {
            let mut out = reference::conv(&x[0], &x[1], &same);
            // Where the corner was cut from the image, its first pixel lacks a neighbour.
            for (axis, _) in space.iter().enumerate().filter(|(_, extent)| **extent > 3) {
                out.slice_axis_inplace(ndarray::Axis(axis + 1), (1..).into());
            }
            out
        };
        Self {
            inputs: vec![image, kernel],
            device: Box::new(move |x| x[0].conv(&x[1], &window, Epilogue::default())),
            host: Box::new(host),
            products: Some(products),
        }
    }

    /// Layer norm, unless there are `groups`.
    fn norm(
        shape: [usize; 3],
        [rows, width]: [usize; 2],
        then: Activation,
        groups: Option<usize>,
    ) -> Self {
        let [samples, _, channels] = shape;
        let device = move |x: &[Tensor]| {
            let modulation = x[1].reshape(&[samples, 2 * channels]);
            match groups {
                Some(groups) => x[0].group_norm(groups, &modulation, then),
                None => x[0].layer_norm(&modulation, then),
            }
        };
        let bands = move |x: &Array| if groups.is_some() { 1 } else { x.shape()[1] };
        Self {
            inputs: vec![
                input(&shape, &[1, rows, width]),
                input(&[samples, 2, channels], &[1, 2, width]),
            ],
            device: Box::new(device),
            host: Box::new(move |x| reference::norm(&x[0], &x[1], [bands(&x[0]), 1], then)),
            products: None,
        }
    }

    pub fn inputs(&self, gpu: &Gpu) -> Result<Vec<Tensor>> {
        let random = Random::new(gpu, 0, 0, 0);
        let draw = |(number, [shape, _]): (usize, &[Vec<usize>; 2])| {
            ensure!(
                4 * shape.iter().product::<usize>() <= gpu.max_binding(),
                "an input is too large for the device"
            );
            Ok(random.normal(&format!("input {number}"), shape))
        };
        self.inputs.iter().enumerate().map(draw).collect()
    }

    pub fn of(&self, inputs: &[Tensor]) -> Tensor {
        (self.device)(inputs)
    }

    pub fn prepare(self, gpu: &Gpu, direction: Direction) -> Result<Workload> {
        let wanted = match direction {
            Direction::Forward => 0..0,
            Direction::Backward => 0..self.inputs.len(),
            Direction::InputGradient => 0..1,
            Direction::WeightGradient => 1..2,
        };
        ensure!(wanted.end <= self.inputs.len(), "the operation has no weight");
        let inputs = self.inputs(gpu)?;
        let output = self.of(&inputs);
        self.check_value(&inputs, &output).context("the value is wrong")?;
        let cotangent = Random::new(gpu, 0, 0, 0).normal("cotangent", output.shape());

        // Each input is read once, and each result written once.
        let values = |tensors: &[Tensor]| tensors.iter().map(Tensor::size).sum::<usize>();
        let (once, passes) = (values(&inputs) + output.size(), wanted.len());
        let (products, values) = match direction {
            Direction::Backward => {
                (self.products.map(|products| 3 * products), 2 * once + values(&inputs))
            }
            _ => (self.products, once),
        };
        drop(output);
        let (all, device) = (inputs.clone(), std::rc::Rc::new(self.device));
        let function = device.clone();
        let forward = move || {
            let (tape, mut inputs) = (Tape::new(), all.clone());
            let watched = tape.watch_all(&inputs[wanted.clone()]);
            inputs[wanted.clone()].clone_from_slice(&watched);
            (function(&inputs), tape, watched)
        };
        if passes > 0 {
            let (output, tape, watched) = forward();
            let first = usize::from(direction == Direction::WeightGradient);
            for (number, gradient) in
                tape.pull_back(&output, cotangent.clone(), &watched).iter().enumerate()
            {
                check_gradient(&**device, &inputs, first + number, gradient, &cotangent)?;
            }
        }
        let call = move |time: super::Stopwatch<'_>| {
            let ready = matches!(direction, Direction::InputGradient | Direction::WeightGradient);
            let mut ready = ready.then(&forward);
            time(&mut || {
                let (output, tape, watched) = ready.take().unwrap_or_else(&forward);
                if passes > 0 {
                    tape.pull_back(&output, cotangent.clone(), &watched);
                }
                Ok(())
            })
        };
        Ok(Workload {
            call: Box::new(call),
            operations: products,
            bytes: Some(4 * values),
            error: None,
        })
    }

    fn check_value(&self, inputs: &[Tensor], output: &Tensor) -> Result<()> {
        let corners = inputs.iter().zip(&self.inputs).map(|(x, [_, part])| corner(x, part));
        let expected = (self.host)(&corners.collect::<Result<Vec<_>>>()?);
        ensure!(output.sum().item()?.is_finite(), "it is not finite");
        ensure_close(&corner(output, expected.shape())?, &expected, tolerance(output.gpu()))
    }
}

/// Compares the gradient in one input with a difference of whole results, along a random direction.
fn check_gradient(
    function: &dyn Fn(&[Tensor]) -> Tensor,
    inputs: &[Tensor],
    number: usize,
    gradient: &Tensor,
    cotangent: &Tensor,
) -> Result<()> {
    let direction = Random::new(gradient.gpu(), 0, 0, 0).normal("direction", gradient.shape());
    let moved = |step: f64| {
        let mut inputs = inputs.to_vec();
        inputs[number] = &direction * step + &inputs[number];
        function(&inputs)
    };
    let expected = ((moved(STEP) - moved(-STEP)) * cotangent).sum().item()? / (2.0 * STEP);
    let (found, length) =
        ((gradient * &direction).sum().item()?, gradient.square().sum().item()?.sqrt());
    ensure!(
        (found - expected).abs() <= GRADIENT_TOLERANCE * length,
        "the gradient in input {number} is {found} along a direction, and should be {expected}"
    );
    Ok(())
}
