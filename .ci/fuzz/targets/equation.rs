//! Equation files, right-hand sides and selections.
#![no_main]

use fieldwright::data::Selection;
use fieldwright::pde::{Law, parse_polynomial};

libfuzzer_sys::fuzz_target!(|text: &str| {
    text.parse::<Law>().map(|law| law.to_string()).ok();
    parse_polynomial(text, &["u".to_owned(), "v".to_owned()]).ok();
    text.parse::<Selection>().ok();
});
