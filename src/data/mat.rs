//! MATLAB's MAT files of version 5, which `save -v6`, `save -v7` and SciPy write.
//!
//! A file is a header and a list of tagged elements. A variable is an element that holds, in
//! order, its flags, shape, name, real part and imaginary part.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use ndarray::{ArrayD, IxDyn, ShapeBuilder};

use super::{Array, Arrays};

const HEADER_BYTES: usize = 128;
const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
/// From double to uint64. The others are text, cells, structures and sparse matrices.
const NUMERIC_CLASSES: std::ops::RangeInclusive<u32> = 6..=15;
const COMPLEX_FLAG: u32 = 0x800;
const CUT_SHORT: &str = "it is cut short; save it again";

pub(super) fn read_mat(bytes: &[u8]) -> Result<Arrays> {
    let (header, rest) = bytes.split_at_checked(HEADER_BYTES).context(CUT_SHORT)?;
    let big_endian = match header[124..] {
        [0, 1, b'I', b'M'] => false,
        [1, 0, b'M', b'I'] => true,
        _ => bail!("it is not a MAT file of version 5; in MATLAB, save it with '-v7'"),
    };
    let mut elements = Elements { rest, big_endian };
    let mut arrays = Arrays::new();
    while !elements.rest.is_empty() {
        let mut element = elements.next()?;
        let mut inflated = Vec::new();
        if element.kind == COMPRESSED {
            let mut decoder = flate2::read::ZlibDecoder::new(element.bytes);
            decoder.read_to_end(&mut inflated).context("a compressed variable is damaged")?;
            element = Elements { rest: &inflated, big_endian }.next()?;
        }
        if element.kind == MATRIX && !element.bytes.is_empty() {
            arrays.extend(Elements { rest: element.bytes, big_endian }.variable()?);
        }
    }
    Ok(arrays)
}

struct Element<'a> {
    kind: u32,
    bytes: &'a [u8],
}

struct Elements<'a> {
    rest: &'a [u8],
    big_endian: bool,
}

impl<'a> Elements<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context(CUT_SHORT)
    }

    fn word(&mut self) -> Result<u32> {
        let bytes = self.take(4)?.try_into()?;
        Ok(if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    fn next(&mut self) -> Result<Element<'a>> {
        let tag = self.word()?;
        // Up to four bytes fit in the tag itself, with their count in its upper half.
        if tag >> 16 != 0 {
            let bytes = self.take(4)?.get(..(tag >> 16) as usize).context("a tag is damaged")?;
            return Ok(Element { kind: tag & 0xffff, bytes });
        }
        let count = self.word()? as usize;
        let bytes = self.take(count)?;
        if tag != COMPRESSED {
            self.take((count.next_multiple_of(8) - count).min(self.rest.len()))?;
        }
        Ok(Element { kind: tag, bytes })
    }

    /// MATLAB stores numbers in the narrowest type that holds them, whatever their class.
    fn numbers(&mut self) -> Result<Vec<f64>> {
        let Element { kind, bytes } = self.next()?;
        macro_rules! decoded {
            ($type:ty) => {{
                let decode =
                    if self.big_endian { <$type>::from_be_bytes } else { <$type>::from_le_bytes };
                bytes.as_chunks().0.iter().map(|&chunk| decode(chunk) as f64).collect()
            }};
        }
        Ok(match kind {
            1 => decoded!(i8),
            2 => decoded!(u8),
            3 => decoded!(i16),
            4 => decoded!(u16),
            5 => decoded!(i32),
            6 => decoded!(u32),
            7 => decoded!(f32),
            9 => decoded!(f64),
            12 => decoded!(i64),
            13 => decoded!(u64),
            _ => bail!("a variable holds numbers of unknown type {kind}"),
        })
    }

    fn variable(mut self) -> Result<Option<(String, Array)>> {
        let flags = *self.numbers()?.first().context("a variable has no flags")? as u32;
        if !NUMERIC_CLASSES.contains(&(flags & 0xff)) {
            return Ok(None);
        }
        let shape: Vec<usize> = self.numbers()?.iter().map(|&extent| extent as usize).collect();
        let name = String::from_utf8_lossy(self.next()?.bytes).into_owned();
        let mut part = || -> Result<ArrayD<f64>> {
            let array = ArrayD::from_shape_vec(IxDyn(&shape).f(), self.numbers()?);
            ensure!(array.is_ok(), "variable '{name}' does not fill its shape {shape:?}");
            Ok(array?)
        };
        let real = part()?;
        let imaginary = (flags & COMPLEX_FLAG != 0).then(part).transpose()?;
        // MATLAB keeps its own bookkeeping in a variable with no name.
        Ok((!name.is_empty()).then_some((name, Array { real, imaginary })))
    }
}
