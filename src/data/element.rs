//! How numbers are stored, and arrays of them laid out in row-major order.

use anyhow::{Context, Result};
use itertools::{Itertools, izip};
use ndarray::ArrayD;

use super::array::{Array, Span};
use super::bytes::{Bytes, Scratch};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Signed,
    Unsigned,
    Float,
}

/// Where a number lies in an element of an array, and its type. A complex element has two.
#[derive(Clone, Copy)]
pub(super) struct Element {
    kind: Kind,
    width: usize,
    big_endian: bool,
    offset: usize,
    /// The bytes of the whole element.
    pub size: usize,
}

impl Element {
    /// A number of `width` bytes, if there is such a type.
    pub fn new(kind: Kind, width: usize, big_endian: bool) -> Option<Self> {
        let exists = matches!(width, 2 | 4 | 8) || (width == 1 && kind != Kind::Float);
        exists.then_some(Self { kind, width, big_endian, offset: 0, size: width })
    }

    /// The same number at `offset` in an element of `size` bytes.
    pub fn inside(self, offset: usize, size: usize) -> Option<Self> {
        (offset + self.width <= size).then_some(Self { offset, size, ..self })
    }

    /// Appends the number in every `step`th element of `bytes`, which holds whole elements.
    pub fn decode(self, bytes: &[u8], step: usize, values: &mut Vec<f64>) {
        macro_rules! append {
            ($type:ty) => {
                append!($type, |value| value as f64)
            };
            ($type:ty, $widen:expr) => {{
                let cells = bytes.chunks(step * self.size).map(|element| {
                    *element[self.offset..].first_chunk().expect("elements are whole")
                });
                match self.big_endian {
                    true => values.extend(cells.map(<$type>::from_be_bytes).map($widen)),
                    false => values.extend(cells.map(<$type>::from_le_bytes).map($widen)),
                }
            }};
        }
        match (self.kind, self.width) {
            (Kind::Float, 2) => append!(half::f16, f64::from),
            (Kind::Float, 4) => append!(f32),
            (Kind::Float, _) => append!(f64),
            (Kind::Signed, 1) => append!(i8),
            (Kind::Signed, 2) => append!(i16),
            (Kind::Signed, 4) => append!(i32),
            (Kind::Signed, _) => append!(i64),
            (Kind::Unsigned, 1) => append!(u8),
            (Kind::Unsigned, 2) => append!(u16),
            (Kind::Unsigned, 4) => append!(u32),
            (Kind::Unsigned, _) => append!(u64),
        }
    }

    /// An array of `shape` in the `length` bytes that `bytes` gives, once they are needed.
    pub fn array(
        self,
        shape: Vec<usize>,
        length: usize,
        bytes: impl Fn() -> Result<Bytes> + 'static,
    ) -> Result<Array<'static>> {
        let needed = shape.iter().try_fold(self.size, |size, &extent| size.checked_mul(extent));
        needed.filter(|&needed| needed <= length).with_context(|| {
            format!("it is cut short of its declared shape {shape:?}; copy or save it again")
        })?;
        Ok(Array::new(shape.clone(), true, move |spans| {
            let counts = spans.iter().map(|span| span.count).collect_vec();
            let mut values = Vec::with_capacity(counts.iter().product());
            self.gather(&bytes()?, &shape, spans, &mut values);
            Ok(ArrayD::from_shape_vec(counts, values)?)
        }))
    }

    fn gather(self, bytes: &[u8], shape: &[usize], spans: &[Span], values: &mut Vec<f64>) {
        let Some((&span, inner)) = spans.split_first() else {
            return self.decode(&bytes[..self.size], 1, values);
        };
        let stride = self.size * shape[1..].iter().product::<usize>();
        let is_whole = izip!(inner, &shape[1..]).all(|(span, &extent)| span.count == extent);
        if is_whole && (span.step == 1 || stride == self.size) {
            return self.decode(
                &bytes[span.start * stride..span.end() * stride],
                span.step,
                values,
            );
        }
        for index in 0..span.count {
            self.gather(&bytes[span.at(index) * stride..], &shape[1..], inner, values);
        }
    }
}

/// An array that grows along its first axis, in scratch space.
pub(super) struct Spool {
    scratch: Scratch,
    shape: Vec<usize>,
}

impl Spool {
    pub fn new() -> Self {
        Self { scratch: Scratch::new(), shape: Vec::new() }
    }

    pub fn push(&mut self, part: &Array<'_>) -> Result<()> {
        let before = self.shape.first().copied().unwrap_or(0);
        self.shape = part.shape().to_vec();
        self.shape[0] += before;
        part.blocks().try_for_each(|block| self.scratch.write(bytemuck::cast_slice(&block?)))
    }

    /// Nothing, if nothing was pushed.
    pub fn finish(self) -> Result<Option<Array<'static>>> {
        let bytes = self.scratch.finish()?;
        let double = Element::new(Kind::Float, 8, cfg!(target_endian = "big"));
        let double = double.filter(|_| !self.shape.is_empty());
        double
            .map(|double| double.array(self.shape, bytes.len(), move || Ok(bytes.clone())))
            .transpose()
    }
}

impl Array<'_> {
    /// The same values, copied to scratch space unless they are cheap to read in any order.
    pub fn made_direct(self) -> Result<Self> {
        if self.is_direct() {
            return Ok(self);
        }
        let mut spool = Spool::new();
        spool.push(&self)?;
        Ok(spool.finish()?.expect("it was pushed"))
    }
}
