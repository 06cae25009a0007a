//! The cases for fixed linear maps: Fourier transforms, sparse matrices and matrices of modes.

use anyhow::ensure;

use super::compare::{Precision, compare, random_array, upload};
use super::operations::check_in;
use super::{Case, reference};
use crate::ops::{SparseMatrix, fast_length};
use crate::tensor::DType;

pub(super) fn cases() -> Vec<Case> {
    [transforms(), sparse(), modes()].into_iter().flatten().collect()
}

fn transforms() -> Vec<Case> {
    // Each one's gradient runs the other.
    let fft = |shape: &[usize], first: usize, end: usize| {
        check_in(
            Precision::F32,
            &format!("fft over {first}..{end}"),
            &[shape],
            move |x| x[0].fft(first..end),
            move |x| reference::fourier(&x[0], first..end, -1.0),
        )
    };
    let lengths = Case::new("fft lengths", |_| {
        let found = [0, 1, 7, 48, 97, 151, 4099].map(fast_length);
        ensure!(found == [1, 1, 8, 48, 100, 160, 4320], "the fast lengths are {found:?}");
        Ok(())
    });
    vec![
        lengths,
        fft(&[3, 1, 1, 2], 1, 3),
        fft(&[2, 48, 48, 1, 2], 1, 3),
        fft(&[2, 128, 1, 1, 6], 1, 3),
        fft(&[2, 3, 5, 7, 4], 0, 4),
        fft(&[384, 2], 0, 1),
        fft(&[2, 225, 2], 1, 2),
        fft(&[1, 4096, 2], 1, 2),
        fft(&[2, 11 * 17, 4], 1, 2),
        fft(&[2, 97, 2 * 151, 2], 1, 3),
        fft(&[2, 37 * 41, 4], 1, 2),
        fft(&[4099, 2], 0, 1),
        check_in(
            Precision::F32,
            "ifft",
            &[&[2, 6, 35, 3, 4]],
            |x| x[0].ifft(1..3),
            |x| reference::fourier(&x[0], 1..3, 1.0),
        ),
    ]
}

fn sparse() -> Vec<Case> {
    let product = |shape: [usize; 3], lengths: Vec<usize>| {
        Case::new(format!("sparse {} rows {shape:?}", lengths.len()), move |gpu| {
            let row = |(&length, seed): (&usize, u64)| {
                let weights = random_array(&[length], seed);
                let column = |at: usize| (at * at + 7 * seed as usize) % shape[1];
                Vec::from_iter(weights.iter().enumerate().map(|(at, &weight)| (column(at), weight)))
            };
            let rows = Vec::from_iter(lengths.iter().zip(20..).map(row));
            let matrix = SparseMatrix::new(gpu, shape[1], &rows);
            compare(
                gpu,
                &[random_array(&shape, 10)],
                Precision::F32,
                |x| Ok(matrix.times(&x[0])),
                |x| reference::sparse(&rows, &x[0]),
            )
        })
    };
    let ragged = |rows: usize| Vec::from_iter((0..rows).map(|row| row % 9));
    vec![
        product([3, 11, 1], ragged(131)),
        product([2, 301, 2], ragged(23)),
        product([2, 5, 6], ragged(37)),
        product([3, 29, 64], ragged(19)),
        product([2, 3, 2], vec![0]),
        // Rows and columns that are summed in pieces, and whose pieces are too.
        product([2, 2, 2], ragged(1500)),
        product([1, 4001, 1], vec![3, 0, 1_100_000, 1024, 1025, 0]),
    ]
}

fn modes() -> Vec<Case> {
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
