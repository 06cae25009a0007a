//! Datasets and pairs, and the files that they and models are kept in.
//!
//! Every data file is read one way. A [`DataFile`] lists its arrays, and a [`Layout`] makes of them
//! a [`LazyDataset`] or [`LazyPairs`], which long jobs read piece by piece. Loading one gives a
//! [`Dataset`] or [`Pairs`] in memory.

mod array;
mod benchmarks;
mod bytes;
mod dataset;
mod element;
mod file;
mod formats;
mod labels;
mod layout;
mod lazy_dataset;
mod lazy_pairs;
mod lazy_readings;
mod memory;
mod model_file;
mod output;
mod pair_score;
mod pairs;
mod readings;
mod region;
mod scaling;
mod score;
mod split;
mod survey;
mod table;

pub use benchmarks::Benchmark;
pub(crate) use dataset::unravel;
pub use dataset::{AXIS_NAMES, Dataset, Grid};
pub use file::DataFile;
pub use labels::Labels;
pub use layout::{Layout, Selection};
pub use lazy_dataset::LazyDataset;
pub use lazy_pairs::LazyPairs;
pub use lazy_readings::LazyReadings;
pub use memory::Memory;
pub use model_file::{ModelFile, ModelSummary, NamedWeights};
pub(crate) use output::remove_drafts;
pub use output::{Claim, check_writable, write_atomically};
pub use pair_score::{PairScore, score_pairs};
pub use pairs::Pairs;
pub use readings::{Reading, Readings};
pub(crate) use scaling::STANDARD_DEVIATION;
pub use scaling::Scaling;
pub use score::{Score, score};
pub use split::Split;
pub use table::{TableSummary, is_table};
