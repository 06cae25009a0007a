//! Models as one `.safetensors` file: weights, and a JSON description in its metadata.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde::{Serialize, de::DeserializeOwned};

use super::write_atomically;

/// Raised whenever an earlier release could misread a new file.
const FORMAT_VERSION: u32 = 1;

/// The shape and values of each weight, by name.
pub type NamedWeights = HashMap<String, (Vec<usize>, Vec<f32>)>;

/// A model on the host.
pub struct ModelFile<Description> {
    /// Everything but the weights.
    pub description: Description,
    /// The weights.
    pub weights: NamedWeights,
}

impl<Description: Serialize + DeserializeOwned> ModelFile<Description> {
    /// Reads a file that [`save`](Self::save) wrote for the same `kind` of model.
    pub fn open(path: &Path, kind: &str) -> Result<Self> {
        let read = || -> Result<Self> {
            let bytes = std::fs::read(path)?;
            let (_, header) = SafeTensors::read_metadata(&bytes)
                .context("it is not a whole .safetensors file")?;
            let entry = |key: &str| {
                let value = header.metadata().as_ref().and_then(|metadata| metadata.get(key));
                value.with_context(|| format!("it is not a Fieldwright {kind}"))
            };
            let version: u32 = entry("fieldwright_format")?.parse()?;
            ensure!(
                version <= FORMAT_VERSION,
                "it has format {version}, newer than this program's {FORMAT_VERSION}; upgrade"
            );
            let description = serde_json::from_str(entry(kind)?)?;
            let mut weights = NamedWeights::new();
            for (name, view) in SafeTensors::deserialize(&bytes)?.iter() {
                ensure!(view.dtype() == Dtype::F32, "weight '{name}' is not f32");
                let values = view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes);
                weights.insert(name.to_owned(), (view.shape().to_vec(), values.collect()));
            }
            Ok(Self { description, weights })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Writes the model, with its description under the metadata key `kind`.
    pub fn save(&self, path: &Path, kind: &str) -> Result<()> {
        let metadata = HashMap::from([
            ("fieldwright_format".to_owned(), FORMAT_VERSION.to_string()),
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
