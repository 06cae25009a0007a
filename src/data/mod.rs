//! Datasets, and the files that they and models are kept in.

mod dataset;
mod layout;
mod mat;
mod model_file;
mod numpy;
mod output;
mod region;
mod score;

pub use dataset::{AXIS_NAMES, Dataset, Grid};
pub use layout::{Layout, Selection};
pub use model_file::{ModelFile, NamedWeights};
pub use output::{check_writable, write_atomically};
pub use score::{Score, score};

/// The named arrays of a file, in the file's order.
type Arrays = indexmap::IndexMap<String, Array>;

/// An array of any numeric type, widened.
struct Array {
    real: ndarray::ArrayD<f64>,
    imaginary: Option<ndarray::ArrayD<f64>>,
}
