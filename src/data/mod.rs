//! Datasets and pairs, and the files that they and models are kept in.

mod benchmarks;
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
mod pair_score;
mod pairs;
mod readings;
mod region;
mod score;
mod table;

pub use benchmarks::Benchmark;
pub use dataset::{AXIS_NAMES, Dataset, Grid};
pub use labels::Labels;
pub use layout::{Layout, Selection};
pub use memory::{Memory, Split};
pub use model_file::{ModelFile, NamedWeights};
pub use output::{check_writable, write_atomically};
pub use pair_score::{PairScore, score_pairs};
pub use pairs::Pairs;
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
