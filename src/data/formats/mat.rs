//! MATLAB's MAT files of version 5, which `save -v6`, `save -v7` and SciPy write.
//!
//! A file is a header and a list of tagged elements. A variable is an element that holds, in
//! order, its flags, shape, name, real part and imaginary part.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, iproduct};

use super::names::{Names, may_name_samples, padded};
use super::{
    Contents, MOST_AXES, MOST_NESTING, Variable, Variables, check_expansion, write_floats,
};
use crate::data::array::Array;
use crate::data::bytes::{Bytes, CUT_SHORT};
use crate::data::element::{Element, Kind};

const HEADER_BYTES: usize = 128;
const MOST_NAME_BYTES: usize = 4096;

// The kinds of element.
const BYTES: u32 = 1;
const INTEGERS: u32 = 5;
const WORDS: u32 = 6;
const DOUBLES: u32 = 9;
const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
const UTF8: u32 = 16;
const UTF16: u32 = 17;

// The classes of variable. Those from double to uint64 are numeric.
const STRUCTURE: u32 = 2;
const TEXT: u32 = 4;
const DOUBLE: u32 = 6;
const UINT64: u32 = 15;
const COMPLEX_FLAG: u32 = 0x800;

/// A text such as `sample,t,x` under this name gives the order of the fields' axes.
const AXES: &str = "axes";

pub(super) fn is_in(bytes: &[u8]) -> bool {
    bytes.starts_with(b"MATLAB")
}

pub(super) fn read(bytes: Bytes) -> Result<Contents> {
    let big_endian = match bytes.part(0, HEADER_BYTES)?[124..] {
        [0, 1, b'I', b'M'] => false,
        [1, 0, b'M', b'I'] => true,
        [0, 2, ..] => bail!(CUT_SHORT),
        _ => bail!("it is not a MAT file of version 5 or 7.3; in MATLAB, save it with '-v7'"),
    };
    let mut elements = Elements { bytes, at: HEADER_BYTES, big_endian };
    let (mut contents, mut axes) = (Contents::default(), Vec::new());
    while elements.at < elements.bytes.len() {
        let (mut kind, mut inner) = elements.next()?;
        if kind == COMPRESSED {
            (kind, inner) = inner.inflated()?;
        }
        if kind == MATRIX {
            inner.variable(None, &mut contents, &mut axes)?;
        }
    }
    for variable in contents.variables.values_mut().filter(|own| own.real.long_axes() > 1) {
        if variable.real.shape().len() == axes.len() {
            variable.dimensions = axes.clone();
        }
    }
    Ok(Contents { format: "MAT v5", is_matlab: true, ..contents })
}

struct Elements {
    bytes: Bytes,
    at: usize,
    big_endian: bool,
}

impl Elements {
    fn of(&self, bytes: Bytes) -> Self {
        Self { bytes, at: 0, big_endian: self.big_endian }
    }

    fn word(&mut self) -> Result<u32> {
        let bytes = self.bytes.part(self.at, 4)?[..].try_into()?;
        self.at += 4;
        Ok(if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    /// The kind of the next element, and what it holds.
    fn next(&mut self) -> Result<(u32, Self)> {
        let tag = self.word()?;
        // Up to four bytes fit in the tag itself, with their count in its upper half.
        let (kind, count) =
            if tag >> 16 == 0 { (tag, self.word()?) } else { (tag & 0xffff, tag >> 16) };
        let bytes = self.bytes.part(self.at, count as usize)?;
        self.at += match tag {
            COMPRESSED => bytes.len(),
            ..=0xffff => bytes.len().next_multiple_of(8),
            _ => 4,
        };
        Ok((kind, self.of(bytes)))
    }

    /// The element that these bytes are the compressed form of.
    fn inflated(&self) -> Result<(u32, Self)> {
        let (mut decoder, mut tag) = (flate2::read::ZlibDecoder::new(&self.bytes[..]), [0; 8]);
        decoder.read_exact(&mut tag).context("its compressed data is damaged")?;
        let mut tag = self.of(Bytes::new(tag));
        let (kind, count) = (tag.word()?, tag.word()? as usize);
        check_expansion(&[count], 1, self.bytes.len())?;
        Ok((kind, self.of(Bytes::expand(decoder, count)?)))
    }

    /// MATLAB stores numbers in the narrowest type that holds them, whatever their class.
    fn array(&mut self, shape: Option<&[usize]>) -> Result<Array<'static>> {
        let (kind, Self { bytes, .. }) = self.next()?;
        let (kind, width) = match kind {
            BYTES => (Kind::Signed, 1),
            2 | UTF8 => (Kind::Unsigned, 1),
            3 => (Kind::Signed, 2),
            4 | UTF16 => (Kind::Unsigned, 2),
            INTEGERS => (Kind::Signed, 4),
            WORDS | 18 => (Kind::Unsigned, 4),
            7 => (Kind::Float, 4),
            DOUBLES => (Kind::Float, 8),
            12 => (Kind::Signed, 8),
            13 => (Kind::Unsigned, 8),
            _ => bail!("a variable holds numbers of unknown type {kind}"),
        };
        let element = Element::new(kind, width, self.big_endian).expect("each type exists");
        let stored =
            shape.map_or(vec![bytes.len() / width], |own| own.iter().rev().copied().collect());
        Ok(element.array(stored, bytes.len(), move || Ok(bytes.clone()))?.transposed())
    }

    /// A few whole numbers that describe a variable.
    fn numbers(&mut self, most: usize) -> Result<Vec<usize>> {
        let array = self.array(None)?;
        ensure!((1..=most).contains(&array.size()), "the header of a variable is damaged");
        Ok(array.values()?.into_iter().map(|value| value as usize).collect())
    }

    /// The `count` rows of a matrix of characters, which is stored by columns and padded with spaces.
    fn rows(&mut self, count: usize) -> Result<Vec<String>> {
        let (kind, Self { bytes, .. }) = self.next()?;
        let codes = match kind {
            BYTES | 2 | UTF8 => String::from_utf8_lossy(&bytes).encode_utf16().collect_vec(),
            _ => {
                let code = if self.big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                bytes.as_chunks().0.iter().copied().map(code).collect()
            }
        };
        let row = |row: usize| {
            let codes = codes[row..].iter().step_by(count).copied().collect_vec();
            String::from_utf16_lossy(&codes).trim_end_matches([' ', '\0']).to_owned()
        };
        Ok((0..count.min(codes.len())).map(row).collect())
    }

    /// Adds the variable that these elements make up, or each `member` of a structure.
    fn variable(
        mut self,
        member: Option<String>,
        contents: &mut Contents,
        axes: &mut Vec<String>,
    ) -> Result<()> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let flags = self.numbers(2)?[0] as u32;
        let (class, shape) = (flags & 0xff, self.numbers(MOST_AXES.max(MOST_NAME_BYTES))?);
        let own = self.next()?.1.bytes;
        let name = member.unwrap_or_else(|| name_in(&own));
        match class {
            // MATLAB keeps its own bookkeeping in a variable with no name.
            _ if name.is_empty() => {}
            DOUBLE..=UINT64 => {
                let mut part = || self.array(Some(&shape)).with_context(|| format!("'{name}'"));
                let real = part()?;
                let imaginary = (flags & COMPLEX_FLAG != 0).then(part).transpose()?;
                contents.add(name, Some(Variable { imaginary, ..real.into() }));
            }
            STRUCTURE if shape == [1, 1] && name.matches('/').count() < MOST_NESTING => {
                let (width, names) = (self.numbers(1)?[0].max(1), self.next()?.1.bytes);
                for member in names.chunks(width) {
                    let path = format!("{name}/{}", name_in(member));
                    self.next()?.1.variable(Some(path), contents, axes)?;
                }
            }
            TEXT if name == AXES => {
                let codes = self.numbers(MOST_NAME_BYTES)?.into_iter();
                let text: String = codes.filter_map(|code| char::from_u32(code as u32)).collect();
                *axes = text.split(',').map(|axis| axis.trim().to_owned()).collect();
            }
            TEXT if may_name_samples(&name) => {
                contents.texts.insert(name.clone(), self.rows(shape[0])?);
                contents.add(name, None);
            }
            _ => contents.add(name, None),
        }
        Ok(())
    }
}

fn name_in(bytes: &[u8]) -> String {
    let name = bytes.iter().take(MOST_NAME_BYTES).take_while(|&&byte| byte != 0);
    String::from_utf8_lossy(&name.copied().collect_vec()).into_owned()
}

fn words(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn element(kind: u32, bytes: &[u8]) -> Vec<u8> {
    let mut element = [&words([kind, bytes.len() as u32]), bytes].concat();
    element.resize(element.len().next_multiple_of(8), 0);
    element
}

/// All of a variable that comes before its values, which take `rest` more bytes.
fn heading(name: &str, class: u32, shape: &[usize], rest: usize) -> Result<Vec<u8>> {
    let parts = [
        element(WORDS, &words([class, 0])),
        element(INTEGERS, &words(shape.iter().map(|&extent| extent as u32))),
        element(BYTES, name.as_bytes()),
    ];
    let length = i32::try_from(parts.concat().len() + rest).ok();
    let length = length.with_context(|| format!("'{name}' is over MAT's 2 GiB; use .npz"))?;
    Ok([words([MATRIX, length as u32]), parts.concat()].concat())
}

pub(super) fn write(writer: &mut impl Write, variables: &Variables<'_>) -> Result<()> {
    write!(writer, "{:124}\x00\x01IM", "MATLAB 5.0 MAT-file, written by Fieldwright")?;
    for (name, Variable { real, names, .. }) in variables {
        if let Some(Names::Texts(texts)) = names {
            let (rows, width) = padded(texts, |text| text.encode_utf16().collect(), b' '.into());
            let codes = iproduct!(0..width, &rows).flat_map(|(at, row)| row[at].to_le_bytes());
            let text = element(UTF16, &codes.collect_vec());
            writer.write_all(&heading(name, TEXT, &[rows.len(), width], text.len())?)?;
            writer.write_all(&text)?;
            continue;
        }
        let shape = real.shape().iter().copied().pad_using(2, |_| 1).collect_vec();
        writer.write_all(&heading(name, DOUBLE, &shape, 8 + 8 * real.size())?)?;
        writer.write_all(&words([DOUBLES, 8 * real.size() as u32]))?;
        write_floats(writer, &real.clone().transposed(), 8)?;
    }
    // A mask begins with x.
    let is_field = |own: &&Variable<'_>| own.dimensions.len() > 1 && own.dimensions[0] != "x";
    let field = variables.values().find(is_field);
    if let Some(axes) =
        field.filter(|_| variables.contains_key("t")).map(|own| own.dimensions.join(","))
    {
        let text = element(UTF8, axes.as_bytes());
        writer.write_all(&[heading(AXES, TEXT, &[1, axes.len()], text.len())?, text].concat())?;
    }
    Ok(())
}
