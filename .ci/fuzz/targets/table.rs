//! Tables, as readings and as a dataset.
#![no_main]

use fieldwright::data::{DataFile, Grid, Labels, Layout, Readings};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let grid = Grid { times: vec![0.0, 0.5, 1.0], space: vec![vec![1.0, 3.0, 5.0, 7.0]] };
    Readings::from_table(bytes, &grid, &["u".to_owned()], &Labels::default()).ok();
    let file = DataFile::from_bytes("fuzzed.csv", bytes.to_vec());
    file.and_then(|file| file.dataset(&Layout::default(), &())?.load()).ok();
});
