//! NumPy's `.npy` and `.npz`.

use std::cell::OnceCell;
use std::io::{Cursor, Read, Seek, Write};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use npyz::{DType, Endianness, NpyHeader, Order, TimeUnits, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use super::names::{Names, may_name_samples, padded};
use super::{
    Contents, PICKLED, Variable, Variables, check_expansion, lossless_width, write_floats,
};
use crate::data::array::Array;
use crate::data::bytes::{Bytes, CUT_SHORT};
use crate::data::element::{Element, Kind};

const MOST_HEADER_BYTES: usize = 1 << 16;

/// The header that `reader` begins with, up to the first value.
fn header(mut reader: impl Read) -> Result<Vec<u8>> {
    let mut header = vec![0; 12];
    reader.read_exact(&mut header).ok().context(CUT_SHORT)?;
    let length = match header[6] {
        1 => 10 + usize::from(u16::from_le_bytes([header[8], header[9]])),
        _ => 12 + u32::from_le_bytes(header[8..].try_into()?) as usize,
    };
    ensure!(
        (12..=MOST_HEADER_BYTES).contains(&length),
        "its header declares {length} bytes, and the limit is {MOST_HEADER_BYTES}"
    );
    header.resize(length, 0);
    reader.read_exact(&mut header[12..]).ok().context(CUT_SHORT)?;
    Ok(header)
}

fn is_pickled(header: &[u8]) -> bool {
    header.windows(4).any(|text| text == b"'|O'")
}

/// The unit in which dates are read, and how many of NumPy's `ticks` make one.
fn date_unit(ticks: TimeUnits) -> Option<(&'static str, f64)> {
    Some(match ticks {
        TimeUnits::Day => ("days", 1.0),
        TimeUnits::Hour => ("hours", 1.0),
        TimeUnits::Minute => ("minutes", 1.0),
        TimeUnits::Second => ("seconds", 1.0),
        TimeUnits::Millisecond => ("seconds", 1e3),
        TimeUnits::Microsecond => ("seconds", 1e6),
        TimeUnits::Nanosecond => ("seconds", 1e9),
        _ => return None,
    })
}

/// Records give `None`.
fn parsed(header: &[u8]) -> Result<Option<NpyHeader>> {
    // Only records have more brackets than the dictionary, the shape and a date's unit, and the
    // parser's time grows steeply with them.
    if header[10..].iter().filter(|byte| b"{([".contains(byte)).count() > 3 {
        return Ok(None);
    }
    // The parser multiplies the extents unchecked, and 19 decimal digits cannot overflow.
    let shape = header[10..].split(|byte| b"()".contains(byte)).nth(1).unwrap_or_default();
    let digits = shape.iter().filter(|byte| !b", L".contains(byte));
    ensure!(
        digits.clone().all(u8::is_ascii_digit)
            && digits.count() <= 19
            && header[10..].contains(&b'('),
        "its declared shape is damaged, or far beyond any file; save it again"
    );
    NpyHeader::from_reader(header).ok().context("its NumPy header is damaged").map(Some)
}

/// The items of an array of text, if `file` is one.
fn texts(file: &[u8]) -> Option<Vec<String>> {
    let header = header(file).ok()?;
    let DType::Plain(dtype) = parsed(&header).ok()??.dtype() else { return None };
    let size = dtype.num_bytes().filter(|&size| size > 0)?;
    let letter = |code: &[u8; 4]| match dtype.endianness() {
        Endianness::Big => char::from_u32(u32::from_be_bytes(*code)),
        _ => char::from_u32(u32::from_le_bytes(*code)),
    };
    let text = |item: &[u8]| {
        let text = match dtype.type_char() {
            TypeChar::UnicodeStr => item.as_chunks().0.iter().map(letter).collect(),
            TypeChar::ByteStr => String::from_utf8(item.to_vec()).ok(),
            _ => None,
        };
        Some(text?.trim_end_matches('\0').to_owned())
    };
    file[header.len()..].chunks_exact(size).map(text).collect()
}

/// The array in a file of `length` bytes, which `bytes` gives. Text and records give `None`.
fn variable(
    header: &[u8],
    length: usize,
    bytes: impl Fn() -> Result<Bytes> + 'static,
) -> Result<Option<Variable<'static>>> {
    let Some(parsed) = parsed(header)? else { return Ok(None) };
    let DType::Plain(dtype) = parsed.dtype() else { return Ok(None) };
    let (kind, parts) = match dtype.type_char() {
        TypeChar::Float => (Kind::Float, 1),
        TypeChar::Complex => (Kind::Float, 2),
        TypeChar::Int | TypeChar::DateTime | TypeChar::TimeDelta => (Kind::Signed, 1),
        TypeChar::Uint | TypeChar::Bool => (Kind::Unsigned, 1),
        _ => return Ok(None),
    };
    let size = dtype.size_field() as usize;
    let element = Element::new(kind, size / parts, dtype.endianness() == Endianness::Big);
    let Some(element) = element else { return Ok(None) };

    let is_fortran = parsed.order() == Order::Fortran;
    let mut shape = parsed.shape().iter().map(|&extent| extent as usize).collect_vec();
    if is_fortran {
        shape.reverse();
    }
    let (start, length) = (header.len(), length.checked_sub(header.len()).context(CUT_SHORT)?);
    let bytes = Rc::new(move || bytes()?.part(start, length));
    let part = |number: usize| {
        let (element, bytes) = (element.inside(number * size / 2, size), bytes.clone());
        let array = element.expect("a part fits").array(shape.clone(), length, move || bytes())?;
        anyhow::Ok(if is_fortran { array.transposed() } else { array })
    };
    let imaginary = (parts == 2).then(|| part(1)).transpose()?;
    let mut variable = Variable { imaginary, ..part(0)?.into() };
    if let Some(ticks) = dtype.time_units() {
        let Some((unit, ticks)) = date_unit(ticks) else { return Ok(None) };
        let origin = if dtype.type_char() == TypeChar::DateTime { " since 1970-01-01" } else { "" };
        variable.attributes.insert("units".to_owned(), format!("{unit}{origin}"));
        variable.real = variable.real.map(move |time| time / ticks);
    }
    Ok(Some(variable))
}

/// The one array goes by the name `u`.
pub(super) fn read_npy(bytes: Bytes) -> Result<Contents> {
    let (header, mut contents) = (header(&bytes[..])?, Contents::default());
    ensure!(!is_pickled(&header), PICKLED);
    contents.add("u".to_owned(), variable(&header, bytes.len(), move || Ok(bytes.clone()))?);
    Ok(Contents { format: "NumPy .npy", ..contents })
}

/// An entry's bytes, once their checksum has been found right.
fn unpacked(bytes: &Bytes, mut archive: ZipArchive<Cursor<Bytes>>, index: usize) -> Result<Bytes> {
    let entry = archive.by_index(index)?;
    let size = entry.size() as usize;
    match entry.data_start().filter(|_| entry.compression() == CompressionMethod::Stored) {
        None => Bytes::expand(entry, size),
        Some(start) => {
            let stored = bytes.part(start as usize, size)?;
            ensure!(crc32fast::hash(&stored) == entry.crc32(), "it is damaged; copy it again");
            Ok(stored)
        }
    }
}

pub(super) fn read_npz(bytes: Bytes) -> Result<Contents> {
    let mut archive = ZipArchive::new(Cursor::new(bytes.clone())).ok().context(CUT_SHORT)?;
    if archive.index_for_name("[Content_Types].xml").is_some() {
        bail!("it is a spreadsheet or a document; save its table as .csv");
    }
    let (mut contents, mut has_pickles) = (Contents::default(), false);
    for index in 0..archive.len() {
        let (shared, bytes, kept) = (archive.clone(), bytes.clone(), OnceCell::new());
        let mut entry = archive.by_index(index)?;
        let Some(name) = entry.name()?.strip_suffix(".npy").map(str::to_owned) else { continue };
        let (size, stored) = (entry.size() as usize, entry.compressed_size() as usize);
        let place = format!("array '{name}'");
        let mut read = |place: String| {
            let (header, stored) = (header(&mut entry)?, stored.min(bytes.len()));
            has_pickles |= is_pickled(&header);
            let (shared, bytes, kept) = (shared.clone(), bytes.clone(), kept.clone());
            let variable = variable(&header, size, move || match kept.get() {
                Some(unpacked) => Ok(Bytes::clone(unpacked)),
                None => {
                    let unpacked =
                        unpacked(&bytes, shared.clone(), index).context(place.clone())?;
                    Ok(kept.get_or_init(|| unpacked).clone())
                }
            })?;
            check_expansion(&[size], 1, stored).map(|()| variable)
        };
        let variable = read(place.clone()).context(place.clone())?;
        if variable.is_none() && may_name_samples(&name) {
            let file = unpacked(&bytes, shared, index).context(place)?;
            contents.texts.extend(texts(&file).map(|texts| (name.clone(), texts)));
        }
        contents.add(name, variable);
    }
    let has_fields = contents.variables.values().any(|own| own.real.shape().len() > 1);
    ensure!(has_fields || !has_pickles, PICKLED);
    Ok(Contents { format: "NumPy .npz", ..contents })
}

fn write_header(writer: &mut impl Write, dtype: &str, shape: &[usize]) -> Result<()> {
    let shape = shape.iter().map(|extent| format!("{extent}, ")).join("");
    let header = format!("{{'descr': '<{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    // Values begin on a multiple of 64 bytes, after 10 before the text and a newline after it.
    let length = (header.len() + 11).next_multiple_of(64) - 10;
    writer.write_all(b"\x93NUMPY\x01\x00")?;
    writer.write_all(&(length as u16).to_le_bytes())?;
    Ok(writeln!(writer, "{header:0$}", length - 1)?)
}

pub(super) fn write_npy(writer: &mut impl Write, array: &Array<'_>) -> Result<()> {
    let width = lossless_width(array)?;
    write_header(writer, &format!("f{width}"), array.shape())?;
    write_floats(writer, array, width)
}

fn write_names(writer: &mut impl Write, names: &Names, shape: &[usize]) -> Result<()> {
    let (dtype, bytes) = match names {
        Names::Integers(all) => {
            ("i8".to_owned(), all.iter().flat_map(|own| own.to_le_bytes()).collect_vec())
        }
        Names::Texts(all) => {
            let (rows, width) = padded(all, |text| text.chars().map(u32::from).collect(), 0);
            (format!("U{width}"), rows.into_iter().flatten().flat_map(u32::to_le_bytes).collect())
        }
    };
    write_header(writer, &dtype, shape)?;
    Ok(writer.write_all(&bytes)?)
}

pub(super) fn write_npz(writer: impl Write + Seek, variables: &Variables<'_>) -> Result<()> {
    let mut archive = zip::ZipWriter::new(writer);
    for (name, Variable { real, names, .. }) in variables {
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(real.size() >= 1 << 28);
        archive.start_file(format!("{name}.npy"), options)?;
        match names {
            Some(names) => write_names(&mut archive, names, real.shape())?,
            None => write_npy(&mut archive, real)?,
        }
    }
    archive.finish()?;
    Ok(())
}
