//! HDF5, and with it MAT v7.3. Links to other files are never followed.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use hdf5_reader::error::{Error, Result as Decoded};
use hdf5_reader::group::Group;
use hdf5_reader::{
    Attribute, ByteOrder, Dataset, Datatype, FilterRegistry, H5Type, Hdf5File, OpenOptions,
    SliceInfo, SliceInfoElem,
};
use itertools::Itertools;

use super::names::may_name_samples;
use super::{Contents, MOST_NESTING, Variable, check_expansion, conventions, mat, netcdf};
use crate::data::array::{Array, Span};
use crate::data::bytes::{Bytes, CUT_SHORT};
use crate::data::element::{Element, Kind};

/// MATLAB puts a header of its own before the signature.
pub(super) fn is_in(bytes: &[u8]) -> bool {
    let is_at = |start: usize| bytes.get(start..).is_some_and(|rest| rest.starts_with(b"\x89HDF"));
    [0, 512, 1024, 2048].into_iter().any(is_at)
}

/// The real (0) or imaginary (1) `part` of a type that holds a number.
fn element(datatype: &Datatype, part: usize) -> Option<Element> {
    let number = |kind, size: &u8, order: &ByteOrder| {
        Element::new(kind, usize::from(*size), *order == ByteOrder::BigEndian).filter(|_| part == 0)
    };
    match datatype {
        Datatype::FloatingPoint { size, byte_order } => number(Kind::Float, size, byte_order),
        Datatype::FixedPoint { size, signed, byte_order } => {
            number(if *signed { Kind::Signed } else { Kind::Unsigned }, size, byte_order)
        }
        // That is how h5py stores booleans.
        Datatype::Enum { base, .. } => element(base, part),
        Datatype::Compound { size, fields } if fields.len() == 2 => {
            let names = [["r", "re", "real"], ["i", "im", "imag"]][part];
            let field = fields.iter().find(|field| names.contains(&&*field.name))?;
            element(&field.datatype, 0)?.inside(field.byte_offset as usize, *size as usize)
        }
        _ => None,
    }
}

/// One part of any number, since the library itself converts no types.
#[derive(Clone)]
struct Part<const PART: usize>(f64);

impl<const PART: usize> H5Type for Part<PART> {
    fn hdf5_type() -> Datatype {
        f64::hdf5_type()
    }

    fn element_size(datatype: &Datatype) -> usize {
        element(datatype, PART).map_or(0, |element| element.size)
    }

    fn from_bytes(bytes: &[u8], datatype: &Datatype) -> Decoded<Self> {
        Ok(Self::decode_vec(bytes, datatype, 1).expect("it always decodes")?.remove(0))
    }

    fn decode_vec(bytes: &[u8], datatype: &Datatype, count: usize) -> Option<Decoded<Vec<Self>>> {
        let (element, mut values) = (element(datatype, PART)?, Vec::new());
        let Some(bytes) = bytes.get(..count * element.size) else {
            return Some(Err(Error::InvalidData(CUT_SHORT.to_owned())));
        };
        element.decode(bytes, 1, &mut values);
        Some(Ok(values.into_iter().map(Self).collect()))
    }
}

fn array<const PART: usize>(dataset: &Rc<Dataset>) -> Option<Array<'static>> {
    element(dataset.dtype(), PART)?;
    let shape = dataset.shape().iter().map(|&extent| extent as usize).collect();
    let is_row_major = dataset.chunks().is_none_or(|chunk| chunk.first() == Some(&1));
    let dataset = dataset.clone();
    Some(Array::new(shape, is_row_major, move |spans| {
        let slice = |span: &Span| SliceInfoElem::Slice {
            start: span.start as u64,
            end: span.end() as u64,
            step: span.step as u64,
        };
        let part = dataset.read_slice(&SliceInfo { selections: spans.iter().map(slice).collect() });
        let part = part.with_context(|| {
            format!(
                "'{}' is damaged, or compressed other than with gzip, LZF or LZ4",
                dataset.name()
            )
        })?;
        Ok(part.map(|part: &Part<PART>| part.0))
    }))
}

/// Attributes as text. A list has its items on lines, and a flag is 0 or 1.
fn attributes(all: Vec<Attribute>) -> BTreeMap<String, String> {
    let text = |attribute: Attribute| {
        let numbers = || {
            let (element, mut values) = (element(&attribute.datatype, 0)?, Vec::new());
            let whole = attribute.raw_data.len() / element.size * element.size;
            element.decode(&attribute.raw_data[..whole], 1, &mut values);
            Some(values.iter().join("\n"))
        };
        let text = attribute.read_strings().ok().map(|lines| lines.join("\n")).or_else(numbers)?;
        Some((attribute.name, text))
    };
    all.into_iter().filter_map(text).collect()
}

struct Walk {
    contents: Contents,
    file_bytes: usize,
    /// The groups that have been seen, since links can form a cycle.
    seen: HashSet<u64>,
}

impl Walk {
    fn variable(&self, dataset: Dataset) -> Result<Option<Variable<'static>>> {
        let (attributes, dataset) = (attributes(dataset.attributes()), Rc::new(dataset));
        let is_text = attributes.get("MATLAB_class").is_some_and(|class| class == "char");
        let real =
            array::<0>(&dataset).filter(|_| !is_text && !attributes.contains_key("MATLAB_empty"));
        let Some(real) = real else { return Ok(None) };
        check_expansion(real.shape(), dataset.raw_element_size()?, self.file_bytes)?;
        let labels = attributes.get("DIMENSION_LABELS").into_iter().flat_map(|all| all.split('\n'));
        let mut dimensions =
            labels.filter(|label| !label.is_empty()).map(String::from).collect_vec();
        if dimensions.len() != real.shape().len() {
            dimensions.clear();
        }
        let variable =
            Variable { imaginary: array::<1>(&dataset), dimensions, attributes, ..real.into() };
        Ok(Some(if self.contents.is_matlab { variable.map(Array::transposed) } else { variable }))
    }

    fn texts(&self, dataset: &Dataset) -> Option<Vec<String>> {
        let shape = dataset.shape().iter().map(|&extent| extent as usize).collect_vec();
        let size = dataset.raw_element_size().ok()?.max(size_of::<String>());
        check_expansion(&shape, size, self.file_bytes).ok()?;
        dataset.read_strings().ok()
    }

    fn group(&mut self, group: &Group, path: &str) -> Result<()> {
        // MATLAB keeps the contents of cells and objects in groups such as #refs#.
        if path.starts_with('#') || !self.seen.insert(group.address()) {
            return Ok(());
        }
        ensure!(path.matches('/').count() <= MOST_NESTING, "it nests over {MOST_NESTING} groups");
        let (groups, datasets) = group.members().context("it is damaged")?;
        for dataset in datasets {
            let name = format!("{path}{}", dataset.name());
            if let Some(texts) = may_name_samples(&name).then(|| self.texts(&dataset)).flatten() {
                self.contents.texts.insert(name.clone(), texts);
            }
            let variable = self.variable(dataset).with_context(|| format!("'{name}'"))?;
            self.contents.add(name, variable);
        }
        groups.iter().try_for_each(|inner| self.group(inner, &format!("{path}{}/", inner.name())))
    }
}

/// The library's filters and h5py's own LZF, whose third parameter is the bytes of a chunk.
fn filters(file_bytes: usize) -> FilterRegistry {
    let mut filters = FilterRegistry::new();
    filters.register(
        32_000,
        Box::new(move |filter, packed, _| {
            let size = filter.client_data.get(2).map_or(0, |&size| size as usize);
            let unpacked = check_expansion(&[size], 1, file_bytes)
                .ok()
                .and_then(|()| lzf::decompress(packed, size).ok());
            unpacked.ok_or_else(|| Error::InvalidData("an LZF chunk is damaged".to_owned()))
        }),
    );
    filters
}

pub(super) fn read(bytes: Bytes) -> Result<Contents> {
    let options = OpenOptions::default().with_filter_registry(filters(bytes.len()));
    let file = Hdf5File::from_owner(bytes.clone(), options);
    let file = file.context("it is damaged or cut short")?;
    ensure!(file.superblock().eof_address <= bytes.len() as u64, CUT_SHORT);
    let root = file.root_group().context("it is damaged")?;
    let datasets = root.datasets()?;
    let any_has = |key: &str| datasets.iter().any(|dataset| dataset.attribute(key).is_ok());
    if root.attribute("_NCProperties").is_ok() || any_has("_Netcdf4Dimid") {
        return netcdf::read(bytes);
    }
    // Dimension scales make a file netCDF only if every axis has one.
    if let Some(Ok(contents)) = any_has("DIMENSION_LIST").then(|| netcdf::read(bytes.clone())) {
        return Ok(contents);
    }
    let is_matlab = mat::is_in(&bytes);
    let format = if is_matlab { "MAT v7.3" } else { "HDF5" };
    let contents = Contents { format, is_matlab, ..Default::default() };
    let mut walk = Walk { contents, file_bytes: bytes.len(), seen: HashSet::new() };
    walk.group(&root, "")?;
    let space = root.group("dimensions").and_then(|group| group.attributes()).map(attributes);
    match space.ok().and_then(|mut attributes| attributes.remove("spatial_dims")) {
        Some(space) => conventions::the_well(walk.contents, &space.lines().collect_vec()),
        None => Ok(conventions::pdebench(conventions::join_samples(walk.contents))),
    }
}
