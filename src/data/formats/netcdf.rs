//! netCDF, classic and 4.

use std::collections::HashMap;
use std::io::Write;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use itertools::{Itertools, izip};
use netcdf_reader::{NcFile, NcGroup, NcSliceInfo, NcSliceInfoElem, NcType, NcVariable};
use netcdf_writer::{DimensionId, NcAttrValue, NcFileBuilder, NcWriteFormat, NcWriteOptions};

use super::names::{Names, may_name_samples, padded};
use super::{Contents, Variable, Variables, check_expansion};
use crate::data::array::{Array, Span};
use crate::data::bytes::Bytes;

/// The bytes of a numeric type, and what marks a missing value of it if the file does not say.
fn number(dtype: &NcType) -> Option<(usize, f64)> {
    Some(match dtype {
        NcType::Byte | NcType::UByte => (1, f64::NAN),
        NcType::Short => (2, -32767.0),
        NcType::UShort => (2, 65535.0),
        NcType::Int => (4, -2147483647.0),
        NcType::UInt => (4, 4294967295.0),
        NcType::Int64 => (8, -9223372036854775806.0),
        NcType::UInt64 => (8, 18446744073709551614.0),
        NcType::Float => (4, 9.969209968386869e36),
        NcType::Double => (8, 9.969209968386869e36),
        _ => return None,
    })
}

fn variable(
    file: &Rc<NcFile>,
    path: &str,
    declared: &NcVariable,
    file_bytes: usize,
) -> Result<Option<Variable<'static>>> {
    let Some((width, usual_fill)) = number(&declared.dtype) else { return Ok(None) };
    let shape = declared.dimensions.iter().map(|own| own.size as usize).collect_vec();
    check_expansion(&shape, width, file_bytes)?;
    let attribute = |key: &str| declared.attribute(key).and_then(|own| own.value.as_f64());
    let unpacked = |value: f64| {
        value * attribute("scale_factor").unwrap_or(1.0) + attribute("add_offset").unwrap_or(0.0)
    };
    let missing =
        if declared.attribute("_FillValue").is_some() { f64::NAN } else { unpacked(usual_fill) };

    let is_chunked = file.iter_variable_chunks(path).is_ok();
    let (shared, name) = (file.clone(), path.to_owned());
    let real = Array::new(shape.clone(), !is_chunked, move |spans| {
        let slice = |span: &Span| NcSliceInfoElem::Slice {
            start: span.start as u64,
            end: span.end() as u64,
            step: span.step as u64,
        };
        let part = NcSliceInfo { selections: spans.iter().map(slice).collect() };
        let part = shared.read_variable_slice_unpacked_masked(&name, &part);
        let part = part.with_context(|| format!("'{name}' is damaged or cut short"))?;
        Ok(part.mapv_into(|value| if value == missing { f64::NAN } else { value }))
    });
    if file.as_classic().is_some() && real.size() > 0 {
        let last = shape.iter().map(|&extent| Span::from(extent - 1..extent)).collect_vec();
        ensure!(
            real.read(&last).is_ok(),
            "it is cut short of its declared shape {shape:?}; copy or save it again"
        );
    }
    let texts = declared
        .attributes
        .iter()
        .filter_map(|own| Some((own.name.clone(), own.value.as_string()?)));
    Ok(Some(Variable {
        dimensions: declared.dimensions.iter().map(|own| own.name.clone()).collect(),
        attributes: texts.collect(),
        ..real.into()
    }))
}

/// The items of a variable of text, if it is the coordinates of a dimension or may name samples.
fn texts(
    file: &NcFile,
    path: &str,
    declared: &NcVariable,
    file_bytes: usize,
) -> Option<Vec<String>> {
    let shape = declared.dimensions.iter().map(|own| own.size as usize).collect_vec();
    let is_wanted = may_name_samples(path) || declared.dimensions.first()?.name == declared.name;
    let fits = check_expansion(&shape, size_of::<String>(), file_bytes).is_ok();
    (is_wanted && fits).then(|| file.read_variable_as_strings(path).ok())?
}

/// The variables of `group` and of those inside it, with their paths.
fn walk<'a>(group: &'a NcGroup, path: &str, found: &mut Vec<(String, &'a NcVariable)>) {
    found.extend(group.variables.iter().map(|own| (format!("{path}{}", own.name), own)));
    group.groups.iter().for_each(|inner| walk(inner, &format!("{path}{}/", inner.name), found));
}

pub(super) fn read(bytes: Bytes) -> Result<Contents> {
    const DAMAGED: &str = "it is damaged or cut short";
    let file_bytes = bytes.len();
    let file = Rc::new(NcFile::from_owner(bytes, Default::default()).context(DAMAGED)?);
    let format = if file.as_classic().is_some() { "netCDF classic" } else { "netCDF-4" };
    let (mut contents, mut declared) = (Contents { format, ..Default::default() }, Vec::new());
    walk(file.root_group().context(DAMAGED)?, "", &mut declared);
    for (path, own) in declared {
        let variable =
            variable(&file, &path, own, file_bytes).with_context(|| format!("'{path}'"))?;
        if variable.is_none() {
            contents
                .texts
                .extend(texts(&file, &path, own, file_bytes).map(|all| (path.clone(), all)));
        }
        contents.add(path, variable);
    }
    // Cells' edges and curved coordinates are no fields.
    let lists = contents.variables.values().flat_map(|own| {
        ["bounds", "coordinates"].into_iter().filter_map(|key| own.attributes.get(key))
    });
    for name in lists.flat_map(|list| list.split_whitespace()).map(String::from).collect_vec() {
        contents.variables.entry(name).and_modify(|own| own.is_auxiliary = true);
    }
    Ok(contents)
}

/// The classic format has no strings, only arrays of characters.
fn add_texts(
    file: &mut NcFileBuilder,
    name: &str,
    along: DimensionId,
    texts: &[String],
    is_hdf5: bool,
) -> Result<()> {
    if is_hdf5 {
        let variable = file.add_string_variable(name, &[along])?;
        return Ok(file.write_string_variable(variable, texts)?);
    }
    let (rows, width) = padded(texts, |text| text.as_bytes().to_vec(), 0);
    let letters = file.add_dimension(format!("{name}_strlen"), width as u64)?;
    let variable = file.add_char_variable(name, &[along, letters])?;
    file.add_variable_attribute(variable, "_Encoding", NcAttrValue::Chars("utf-8".to_owned()))?;
    Ok(file.write_char_variable(variable, &rows.concat())?)
}

/// netCDF-4 is also plain HDF5, with the coordinates as dimension scales.
pub(super) fn write(
    writer: &mut impl Write,
    variables: &Variables<'_>,
    is_hdf5: bool,
) -> Result<()> {
    let (mut file, mut known) = (NcFileBuilder::new(), HashMap::new());
    for (name, Variable { real, dimensions, attributes, names, .. }) in variables {
        for (dimension, &extent) in izip!(dimensions, real.shape()) {
            if !known.contains_key(dimension) {
                known.insert(dimension, file.add_dimension(dimension, extent as u64)?);
            }
        }
        let along = dimensions.iter().map(|own| known[own]).collect_vec();
        if let Some(Names::Texts(texts)) = names {
            add_texts(&mut file, name, along[0], texts, is_hdf5)?;
            continue;
        }
        // The classic format has no integers of 64 bits, so larger ones stay floats.
        if let Some(Names::Integers(all)) = names
            && let Ok(all) =
                all.iter().map(|&own| i32::try_from(own)).collect::<Result<Vec<_>, _>>()
        {
            let variable = file.add_variable::<i32>(name, &along)?;
            file.write_variable(variable, &all)?;
            continue;
        }
        let variable = file.add_variable::<f64>(name, &along)?;
        for (key, value) in attributes {
            file.add_variable_attribute(variable, key, NcAttrValue::Chars(value.clone()))?;
        }
        if dimensions.len() > 1 {
            file.set_variable_fill_value(variable, f64::NAN)?;
        }
        file.write_variable(variable, &real.values()?)?;
    }
    let format = if is_hdf5 { NcWriteFormat::Nc4 } else { NcWriteFormat::AutoClassic };
    file.write(writer, NcWriteOptions { format })?;
    Ok(())
}
