//! Products with sparse matrices.

use super::reference;
use crate::ops::SparseMatrix;
use crate::selftest::Case;
use crate::selftest::compare::{Precision, compare, random_array};

pub fn cases() -> Vec<Case> {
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
