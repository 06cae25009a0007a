//! Files of arrays, through to their values. The corpus decides which format gets the attention.
#![no_main]

use fieldwright::data::{DataFile, Layout};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(file) = DataFile::from_bytes("fuzzed", bytes.to_vec()) else { return };
    if let Ok(data) = file.dataset(&Layout::default(), &()) {
        data.head(1 << 16).check_complete().ok();
    }
    if let Ok(pairs) = file.pairs(&Layout::default()) {
        pairs.read(&[0]).ok();
    }
});
