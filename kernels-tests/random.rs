//! Random numbers, by their moments.

use anyhow::ensure;

use super::MANY;
use crate::ops::{Pyramid, Random};
use crate::selftest::Case;
use crate::tensor::Tensor;

pub fn cases() -> Vec<Case> {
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
