//! Datasets, and the files that they and models are kept in.

mod dataset;
mod formats;
mod labels;
mod layout;
mod mat;
mod memory;
mod model_file;
mod netcdf;
mod numpy;
mod output;
mod readings;
mod region;
mod score;
mod table;

pub use dataset::{AXIS_NAMES, Dataset, Grid};
pub use labels::Labels;
pub use layout::{Layout, Selection};
pub use memory::{Memory, Split};
pub use model_file::{ModelFile, NamedWeights};
pub use output::{check_writable, write_atomically};
pub use readings::{Reading, Readings};
pub use score::{Score, score};
pub use table::is_table;

/// The named arrays of a file, in the file's order.
type Arrays = indexmap::IndexMap<String, Array>;

/// An array of any numeric type, widened.
struct Array {
    real: ndarray::ArrayD<f64>,
    imaginary: Option<ndarray::ArrayD<f64>>,
}
