//! Arrays that are read only when asked, and only in the part that is asked for.

use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, iproduct, izip};
use ndarray::{ArrayD, ArrayViewD, Axis, Slice};

/// The values in one block of a pass over an array.
const BLOCK_VALUES: usize = 1 << 22;

/// Evenly spaced indices along one axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: usize,
    pub count: usize,
    pub step: usize,
}

impl From<Range<usize>> for Span {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, count: range.len(), step: 1 }
    }
}

impl Span {
    pub fn at(self, index: usize) -> usize {
        self.start + index * self.step
    }

    /// One past the last index, of which there must be one.
    pub fn end(self) -> usize {
        self.at(self.count - 1) + 1
    }

    fn slice(self) -> Slice {
        Slice::from(self.start..self.end()).step_by(self.step as isize)
    }
}

type Reader<'a> = dyn Fn(&[Span]) -> Result<ArrayD<f64>> + 'a;

/// Numbers of any type, wherever they are kept. Changing its axes reads nothing.
#[derive(Clone)]
pub(super) struct Array<'a> {
    shape: Vec<usize>,
    /// The axes along which one index can be read without going through the others.
    direct: Vec<bool>,
    reader: Rc<Reader<'a>>,
}

impl<'a> From<ArrayViewD<'a, f64>> for Array<'a> {
    fn from(view: ArrayViewD<'a, f64>) -> Self {
        Self::new(view.shape().to_vec(), true, move |spans| {
            Ok(view.slice_each_axis(|axis| spans[axis.axis.index()].slice()).to_owned())
        })
    }
}

impl<'a> Array<'a> {
    /// `reader` is never asked for an empty part. Chunked storage is not `row_major`.
    pub fn new(
        shape: Vec<usize>,
        row_major: bool,
        reader: impl Fn(&[Span]) -> Result<ArrayD<f64>> + 'a,
    ) -> Self {
        let slowest = shape.iter().position(|&extent| extent > 1).filter(|_| row_major);
        let direct = (0..shape.len()).map(|axis| Some(axis) == slowest).collect();
        Self { shape, direct, reader: Rc::new(reader) }
    }

    pub fn owning(values: ArrayD<f64>) -> Self {
        Self::new(values.shape().to_vec(), true, move |spans| {
            Array::from(values.view()).read(spans)
        })
    }

    /// `count` arrays of one `shape` along a new first axis.
    pub fn stack(count: usize, shape: &[usize], part: impl Fn(usize) -> Self + 'a) -> Self {
        let inner = if count > 0 { part(0).direct } else { vec![false; shape.len()] };
        let stacked = Self::new([&[count], shape].concat(), true, move |spans| {
            let read = |index| part(spans[0].at(index)).read(&spans[1..]);
            if spans[0].count == 1 {
                return Ok(read(0)?.insert_axis(Axis(0)));
            }
            let mut all = ArrayD::zeros(spans.iter().map(|span| span.count).collect_vec());
            for (index, mut slot) in all.outer_iter_mut().enumerate() {
                slot.assign(&read(index)?);
            }
            Ok(all)
        });
        Self { direct: [vec![true], inner].concat(), ..stacked }
    }

    /// Arrays of one shape along a new last axis.
    pub fn side_by_side(parts: Vec<Self>) -> Self {
        let shape = parts[0].shape.clone();
        let stacked = Self::stack(parts.len(), &shape, move |index| parts[index].clone());
        stacked.permuted((1..=shape.len()).chain([0]).collect())
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn size(&self) -> usize {
        self.shape.iter().fold(1, |size, &extent| size.saturating_mul(extent))
    }

    /// How many axes are longer than one. MATLAB gives even vectors and scalars two axes.
    pub fn long_axes(&self) -> usize {
        self.shape.iter().filter(|&&extent| extent > 1).count()
    }

    /// Whether it is cheap to read along its first long axis in any order.
    pub fn is_direct(&self) -> bool {
        izip!(&self.shape, &self.direct).find(|(n, _)| **n > 1).is_none_or(|(_, &direct)| direct)
    }

    pub fn read(&self, spans: &[Span]) -> Result<ArrayD<f64>> {
        let counts = spans.iter().map(|span| span.count).collect_vec();
        if counts.contains(&0) {
            return Ok(ArrayD::zeros(counts));
        }
        let part = (self.reader)(spans)?;
        ensure!(part.shape() == counts, "an array does not fill its declared shape; save it again");
        Ok(part)
    }

    /// Its values in row-major order, in pieces that only its first two axes are cut along.
    pub fn blocks(&self) -> impl Iterator<Item = Result<Vec<f64>>> {
        let [first, second] = [0, 1].map(|axis| self.shape.get(axis).copied().unwrap_or(1));
        let fit = (BLOCK_VALUES / (self.size() / (first * second).max(1)).max(1)).max(1);
        let cut = |extent: usize, most: usize| {
            (0..extent).step_by(most).map(move |start| start..extent.min(start + most))
        };
        let rows = if self.size() == 0 { 0 } else { first };
        iproduct!(cut(rows, (fit / second.max(1)).max(1)), cut(second, fit)).map(
            |(rows, columns)| {
                let others = self.shape.iter().skip(2).map(|&extent| 0..extent);
                let ranges = [rows, columns].into_iter().chain(others).take(self.shape.len());
                let block = self.read(&ranges.map(Span::from).collect_vec())?;
                let block = match block.is_standard_layout() {
                    true => block,
                    false => block.as_standard_layout().into_owned(),
                };
                Ok(block.into_raw_vec_and_offset().0)
            },
        )
    }

    /// All of its values in row-major order.
    pub fn values(&self) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        values.try_reserve_exact(self.size()).ok().with_context(|| {
            format!("{:?} values do not fit in memory; take a part with --select", self.shape)
        })?;
        for block in self.blocks() {
            values.extend(block?);
        }
        Ok(values)
    }

    pub fn load(&self) -> Result<ArrayD<f64>> {
        Ok(ArrayD::from_shape_vec(self.shape.clone(), self.values()?)?)
    }

    /// An array that reads this one through `reader`.
    fn through(
        self,
        (shape, direct): (Vec<usize>, Vec<bool>),
        reader: impl Fn(&Self, Vec<Span>) -> Result<ArrayD<f64>> + 'a,
    ) -> Self {
        Self { shape, direct, reader: Rc::new(move |spans| reader(&self, spans.to_vec())) }
    }

    fn axes(&self) -> (Vec<usize>, Vec<bool>) {
        (self.shape.clone(), self.direct.clone())
    }

    /// The same array, whose failures begin with `context`.
    pub fn explained(self, context: String) -> Self {
        let axes = self.axes();
        self.through(axes, move |all, spans| all.read(&spans).with_context(|| context.clone()))
    }

    pub fn map(self, change: impl Fn(f64) -> f64 + 'a) -> Self {
        let axes = self.axes();
        self.through(axes, move |all, spans| Ok(all.read(&spans)?.mapv_into(&change)))
    }

    /// With NaN wherever `masked` is true, whose axes are those just before the last.
    pub fn blanked(self, masked: ArrayD<bool>) -> Self {
        let (axes, first) = (self.axes(), self.shape.len() - 1 - masked.ndim());
        self.through(axes, move |all, spans| {
            let here = masked.slice_each_axis(|axis| spans[first + axis.axis.index()].slice());
            let mut part = all.read(&spans)?;
            part.zip_mut_with(&here.insert_axis(Axis(masked.ndim())), |value, &is_masked| {
                *value = if is_masked { f64::NAN } else { *value };
            });
            Ok(part)
        })
    }

    /// Axis `i` of the result is axis `order[i]`.
    pub fn permuted(self, order: Vec<usize>) -> Self {
        let axes = order.iter().map(|&axis| (self.shape[axis], self.direct[axis])).unzip();
        self.through(axes, move |all, spans| {
            let spans =
                izip!(&order, spans).sorted_by_key(|(axis, _)| **axis).map(|(_, span)| span);
            Ok(all.read(&spans.collect_vec())?.permuted_axes(order.clone()))
        })
    }

    /// Between row-major and column-major order.
    pub fn transposed(self) -> Self {
        let order = (0..self.shape.len()).rev().collect();
        self.permuted(order)
    }

    pub fn sliced(self, axis: usize, kept: impl Into<Span>) -> Self {
        let (mut axes, kept) = (self.axes(), kept.into());
        assert!(kept.count == 0 || kept.end() <= self.shape[axis], "{kept:?} of {:?}", self.shape);
        axes.0[axis] = kept.count;
        self.through(axes, move |all, mut spans| {
            let Span { start, count, step } = spans[axis];
            spans[axis] = Span { start: kept.at(start), count, step: step * kept.step };
            all.read(&spans)
        })
    }

    pub fn flipped(self, axis: usize) -> Self {
        let axes = self.axes();
        self.through(axes, move |all, mut spans| {
            spans[axis].start = all.shape[axis] - spans[axis].end();
            let mut part = all.read(&spans)?;
            part.invert_axis(Axis(axis));
            Ok(part)
        })
    }

    /// Without `axis`, at one `index` of it.
    pub fn at(self, axis: usize, index: usize) -> Self {
        let mut axes = self.axes();
        axes.0.remove(axis);
        axes.1.remove(axis);
        self.through(axes, move |all, mut spans| {
            spans.insert(axis, (index..index + 1).into());
            Ok(all.read(&spans)?.index_axis_move(Axis(axis), 0))
        })
    }

    /// With a new `axis`, along which it does not change.
    pub fn repeated(self, axis: usize, count: usize) -> Self {
        let (shape, mut order) = (self.shape.clone(), Vec::from_iter(1..=self.shape.len()));
        order.insert(axis, 0);
        Self::stack(count, &shape, move |_| self.clone()).permuted(order)
    }
}
