//! Models as one `.safetensors` file: weights, and a JSON description in its metadata.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde::{Serialize, de::DeserializeOwned};

use super::bytes::Bytes;
use super::file::cannot_read;
use super::formats::check_not_pickled;
use super::write_atomically;

/// Raised whenever an earlier release could misread a new file.
const FORMAT_VERSION: u32 = 2;
const VERSION_KEY: &str = "fieldwright_format";

/// The shape and values of each weight, by name.
pub type NamedWeights = HashMap<String, (Vec<usize>, Vec<f32>)>;

/// A model on the host.
pub struct ModelFile<Description> {
    /// Everything but the weights.
    pub description: Description,
    /// The weights.
    pub weights: NamedWeights,
}

/// The file's bytes, and the metadata that describes it.
fn read_header(path: &Path) -> Result<(Bytes, HashMap<String, String>)> {
    let bytes = Bytes::open(path)?;
    ensure!(!bytes.is_empty(), "it is empty");
    check_not_pickled(&bytes)?;
    let header = SafeTensors::read_metadata(&bytes).ok();
    let (_, header) = header.context("it is not a .safetensors file, or it is cut short")?;
    let metadata = header.metadata().clone().unwrap_or_default();
    let version: u32 =
        metadata.get(VERSION_KEY).context("it is not a Fieldwright model")?.parse()?;
    ensure!(
        version <= FORMAT_VERSION,
        "it has format version {version}, newer than this program's {FORMAT_VERSION}; upgrade Fieldwright"
    );
    Ok((bytes, metadata))
}

fn description<T: DeserializeOwned>(metadata: &HashMap<String, String>, kind: &str) -> Result<T> {
    let own = metadata.keys().find(|key| *key != VERSION_KEY).map_or("model", |kind| kind);
    let text = metadata.get(kind).with_context(|| format!("it is a {own}, not a {kind}"))?;
    serde_json::from_str(text).context("its description is damaged")
}

/// What a model's file says of itself, without its weights.
#[derive(Clone, Debug, Serialize)]
pub struct ModelSummary {
    /// `prior`, `surrogate` or `checkpoint`.
    pub kind: String,
    /// The version of its format.
    pub format: u32,
    /// The numbers in all of its arrays.
    pub values: usize,
    /// Everything but those.
    pub description: serde_json::Value,
}

impl ModelSummary {
    /// Reads the header of the model at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let (bytes, metadata) = read_header(path)?;
            let kind =
                metadata.keys().find(|key| *key != VERSION_KEY).context("it has no description")?;
            Ok(Self {
                kind: kind.clone(),
                format: metadata[VERSION_KEY].parse()?,
                values: SafeTensors::deserialize(&bytes)?
                    .iter()
                    .map(|(_, view)| view.data().len() / 4)
                    .sum(),
                description: description(&metadata, kind)?,
            })
        };
        read().with_context(|| cannot_read(path))
    }
}

impl<Description: Serialize + DeserializeOwned> ModelFile<Description> {
    /// Reads a file that [`save`](Self::save) wrote for the same `kind` of model.
    pub fn open(path: &Path, kind: &str) -> Result<Self> {
        let read = || -> Result<Self> {
            let (bytes, metadata) = read_header(path)?;
            let description = description(&metadata, kind)?;
            let mut weights = NamedWeights::new();
            for (name, view) in SafeTensors::deserialize(&bytes)?.iter() {
                ensure!(view.dtype() == Dtype::F32, "weight '{name}' is not f32");
                let values = view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes);
                weights.insert(name.to_owned(), (view.shape().to_vec(), values.collect()));
            }
            Ok(Self { description, weights })
        };
        read().with_context(|| cannot_read(path))
    }

    /// Writes the model, with its description under the metadata key `kind`.
    pub fn save(&self, path: &Path, kind: &str) -> Result<()> {
        let metadata = HashMap::from([
            (VERSION_KEY.to_owned(), FORMAT_VERSION.to_string()),
            (kind.to_owned(), serde_json::to_string(&self.description)?),
        ]);
        let mut views = Vec::new();
        for (name, (shape, values)) in &self.weights {
            views.push((
                name,
                TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?,
            ));
        }
        let bytes = safetensors::serialize(views, Some(metadata))?;
        write_atomically(path, |file| Ok(file.write_all(&bytes)?))
    }
}
