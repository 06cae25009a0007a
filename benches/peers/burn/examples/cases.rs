//! The products of `fieldwright bench` in burn on wgpu, autotuned and fused, timed by the same rule.
//!
//! Usage: cases CASE...
//!
//! It is an example so that `cargo install --git` finds only one program in the repository.

use std::time::Instant;

use burn::tensor::module::{conv2d, conv3d};
use burn::tensor::ops::ConvOptions;
use burn::tensor::{Device, Distribution, Tensor};

const WARM_UP: usize = 2;
const CALLS: usize = 5;
const SECONDS: f64 = 1.0;

/// Blocks until the device is done.
type Wait = dyn Fn();

/// Waits as Fieldwright does, in wgpu's own poll.
#[cfg(feature = "wgpu")]
fn open() -> (Device, Box<Wait>) {
    let (device, setup) = Device::wgpu_options().init_with_setup().expect("there is an adapter");
    let own = device.clone();
    let wait = move || {
        own.flush().expect("the device works");
        let until_idle = burn::tensor::wgpu::wgpu::PollType::wait_indefinitely();
        setup.device.poll(until_idle).expect("the device works");
    };
    (device, Box::new(wait))
}

#[cfg(not(feature = "wgpu"))]
fn open() -> (Device, Box<Wait>) {
    panic!("the cases need the feature wgpu")
}

/// The median time of `call`. Its result is kept until the device is done, or fusion would skip it.
fn median_seconds<T>(wait: &Wait, call: impl Fn() -> T) -> f64 {
    let timed = || {
        wait();
        let clock = Instant::now();
        let _result = call();
        wait();
        clock.elapsed().as_secs_f64()
    };
    (0..WARM_UP).for_each(|_| _ = timed());
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.len() < CALLS || began.elapsed().as_secs_f64() < SECONDS {
        times.push(timed());
    }
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn noise<const D: usize>(device: &Device, shape: [usize; D]) -> Tensor<D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), device)
}

/// The better of the times with channels first and last in memory.
fn conv_seconds<const D: usize>(
    (device, wait): (&Device, &Wait),
    image: [usize; D],
    backward: bool,
    conv: impl Fn(Tensor<D>, Tensor<D>) -> Tensor<D>,
) -> f64 {
    let kernel: [usize; D] = std::array::from_fn(|axis| if axis < 2 { image[1] } else { 3 });
    let device = &if backward { device.clone().autodiff() } else { device.clone() };
    let time = |channels_last: bool| {
        let [x, w, cotangent] = [image, kernel, image].map(|mut shape| {
            let mut order: [isize; D] = std::array::from_fn(|axis| axis as isize);
            if channels_last {
                shape[1..].rotate_left(1);
                order[1..].rotate_right(1);
            }
            noise(device, shape).permute(order).detach()
        });
        if !backward {
            return median_seconds(wait, || conv(x.clone(), w.clone()));
        }
        let [x, w] = [x, w].map(Tensor::require_grad);
        median_seconds(wait, || (conv(x.clone(), w.clone()) * cotangent.clone()).sum().backward())
    };
    time(false).min(time(true))
}

fn main() {
    let opened = open();
    let (device, wait) = (&opened.0, &*opened.1);
    for name in std::env::args().skip(1) {
        let (family, sizes) = name.rsplit_once('-').expect("a case ends with its sizes");
        let sizes: Vec<usize> =
            sizes.split('x').map(|size| size.parse().expect("a size")).collect();
        let backward = family.ends_with("-backward");
        let seconds = match (family.trim_end_matches("-backward"), &sizes[..]) {
            ("matmul", &[m, k, n]) if !backward => {
                let (a, b) = (noise(device, [m, k]), noise(device, [k, n]));
                median_seconds(wait, || a.clone().matmul(b.clone()))
            }
            ("conv2d", &[n, c, h, w]) => {
                conv_seconds((device, wait), [n, c, h, w], backward, |x, w| {
                    conv2d(x, w, None, ConvOptions::new([1; 2], [1; 2], [1; 2], 1))
                })
            }
            ("conv3d", &[n, c, d, h, w]) => {
                conv_seconds((device, wait), [n, c, d, h, w], backward, |x, w| {
                    conv3d(x, w, None, ConvOptions::new([1; 3], [1; 3], [1; 3], 1))
                })
            }
            _ => panic!("burn has no case {name}"),
        };
        println!(
            r#"{{"name": "{name}", "peer": "burn", "device": "0.22 on wgpu", "seconds": {seconds}}}"#
        );
    }
}
