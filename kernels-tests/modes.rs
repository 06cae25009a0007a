//! Products with a matrix for each Fourier mode.

use super::reference;
use crate::selftest::Case;
use crate::selftest::compare::{Precision, compare, random_array, upload};
use crate::tensor::DType;

pub fn cases() -> Vec<Case> {
    let mix = |[modes, frames, fields, rank, channels]: [usize; 5], adjoint: bool| {
        let shape = if adjoint { [frames, modes, fields] } else { [rank, modes, 1] };
        let name = if adjoint { "mix modes adjoint" } else { "mix modes" };
        Case::new(format!("{name} {:?}", [modes, frames, fields, rank, channels]), move |gpu| {
            let matrices = random_array(&[modes, frames, fields, rank, 2], 11);
            let uploaded = upload(gpu, &matrices, DType::F32);
            compare(
                gpu,
                &[random_array(&[&shape[..], &[channels]].concat(), 10)],
                Precision::F32,
                |x| match adjoint {
                    true => Ok(x[0].mix_modes_adjoint(&uploaded)),
                    false => Ok(x[0].mix_modes(&uploaded)),
                },
                |x| reference::mix_modes(&x[0], &matrices, adjoint),
            )
        })
    };
    vec![
        mix([1, 1, 1, 1, 2], false),
        mix([131, 4, 3, 5, 2], false),
        mix([7, 5, 2, 17, 4], true),
        mix([13, 7, 3, 9, 10], false),
        mix([5, 3, 3, 4, 16], false),
        mix([5, 6, 2, 7, 32], true),
        mix([3, 16, 4, 64, 64], false),
        mix([3, 5, 2, 19, 70], true),
    ]
}
