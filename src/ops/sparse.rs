//! Products with a constant sparse matrix.

use std::rc::Rc;

use serde_json::json;

use crate::gpu::{Buffer, Gpu, Shader};
use crate::tensor::{DType, Tensor};

/// The most entries that one invocation adds: few enough for small rounding and Mesa 22's loops.
const LONGEST_ROW: usize = 1024;

/// A column, and the bits of an f32 weight.
type Entry = [u32; 2];

/// A matrix in compressed sparse row form, with no row over [`LONGEST_ROW`].
struct Factor {
    rows: usize,
    columns: usize,
    starts: Buffer,
    entries: Buffer,
}

impl Factor {
    fn new(gpu: &Gpu, columns: usize, starts: &[u32], entries: &[Entry]) -> Self {
        Self {
            rows: starts.len() - 1,
            columns,
            starts: gpu.upload(bytemuck::cast_slice(starts)),
            entries: gpu.upload(bytemuck::cast_slice(entries)),
        }
    }

    /// Factors that, applied in turn, multiply by the given matrix. If it has long rows, the first
    /// sums pieces of rows and the others add up the pieces.
    fn chain(gpu: &Gpu, columns: usize, starts: &[u32], entries: &[Entry]) -> Vec<Self> {
        if starts.windows(2).all(|row| (row[1] - row[0]) as usize <= LONGEST_ROW) {
            return vec![Self::new(gpu, columns, starts, entries)];
        }
        let (mut pieces, mut first_pieces) = (Vec::new(), vec![0]);
        for row in starts.windows(2) {
            pieces.extend((row[0]..row[1]).step_by(LONGEST_ROW));
            first_pieces.push(pieces.len() as u32);
        }
        let ones = Vec::from_iter((0..pieces.len() as u32).map(|piece| [piece, 1f32.to_bits()]));
        pieces.push(entries.len() as u32);
        let mut chain = vec![Self::new(gpu, columns, &pieces, entries)];
        chain.extend(Self::chain(gpu, ones.len(), &first_pieces, &ones));
        chain
    }

    fn times(&self, x: &Tensor) -> Tensor {
        let [outer, _, inner] = x.dims();
        let out = x.empty_as(&[outer, self.rows, inner]);
        let even = inner.is_multiple_of(2);
        let all_items = if even { inner / 2 } else { inner };
        let items = if all_items.is_multiple_of(4) { 4 } else { 1 };
        let count = outer * self.rows * all_items / items;
        (x.gpu().launch_own(Shader::new("sparse.wgsl", json!({ "even": even, "items": items }))))
            .bind("starts", &self.starts)
            .bind("entries", &self.entries)
            .bind("x", x)
            .bind("out", &out)
            .set("count", count)
            .set("rows", self.rows)
            .set("columns", self.columns)
            .set("across", all_items / items)
            // Each term is a scattered load, which takes as long as many operations.
            .work(5 * self.entries.bytes() * outer * inner)
            .invocations(count);
        out
    }
}

/// The starts and entries of the transpose, by a counting sort that keeps the order of the rows.
fn transpose(columns: usize, starts: &[u32], entries: &[Entry]) -> (Vec<u32>, Vec<Entry>) {
    let mut places = vec![0; columns + 1];
    for &[column, _] in entries {
        places[column as usize] += 1;
    }
    let mut total = 0;
    for place in &mut places {
        total += *place;
        *place = total;
    }
    // Each column is filled from its end, which leaves its place at its start.
    let mut sorted = vec![[0; 2]; entries.len()];
    for (row, span) in starts.windows(2).enumerate().rev() {
        for &[column, weight] in entries[span[0] as usize..span[1] as usize].iter().rev() {
            places[column as usize] -= 1;
            sorted[places[column as usize] as usize] = [row as u32, weight];
        }
    }
    (places, sorted)
}

/// A constant f32 matrix on the device, kept by rows and by columns so that products with it and
/// with its transpose both sum in a fixed order. Clones are cheap and share its memory.
#[derive(Clone)]
pub struct SparseMatrix {
    own: Rc<[Factor]>,
    transpose: Rc<[Factor]>,
}

impl SparseMatrix {
    /// Each of `rows` lists columns with their weights. It may be empty, and repeated columns add.
    pub fn new(gpu: &Gpu, columns: usize, rows: &[Vec<(usize, f64)>]) -> Self {
        let size = rows.iter().map(Vec::len).sum::<usize>();
        assert!(!rows.is_empty(), "a sparse matrix needs a row");
        assert!(size.max(columns).max(rows.len()) < 1 << 31, "the sparse matrix is too large");
        let (mut starts, mut entries) = (vec![0], Vec::with_capacity(size));
        for row in rows {
            for &(column, weight) in row {
                assert!(column < columns, "column {column} in a matrix of {columns}");
                entries.push([column as u32, (weight as f32).to_bits()]);
            }
            starts.push(entries.len() as u32);
        }
        let own = Factor::chain(gpu, columns, &starts, &entries).into();
        let (starts, entries) = transpose(columns, &starts, &entries);
        Self { own, transpose: Factor::chain(gpu, rows.len(), &starts, &entries).into() }
    }

    /// The transpose, which shares this matrix's memory.
    pub fn transposed(&self) -> Self {
        Self { own: self.transpose.clone(), transpose: self.own.clone() }
    }

    /// Takes `x` of shape `[outer, columns, inner]` to `[outer, rows, inner]`.
    pub fn times(&self, x: &Tensor) -> Tensor {
        let ([_, length, _], columns) = (x.dims(), self.own[0].columns);
        assert!(
            x.dtype() == DType::F32 && length == columns,
            "cannot multiply {x:?} by a matrix of {columns} columns"
        );
        let product = self.own.iter().fold(x.detach(), |x, factor| factor.times(&x));
        let transposed = self.transposed();
        product.with_unary_gradient(x, move |gradient| transposed.times(&gradient))
    }
}
