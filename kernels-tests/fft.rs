//! Fourier transforms, against the plain sums.

use anyhow::ensure;

use super::reference;
use crate::ops::fast_length;
use crate::selftest::{Case, check};

pub fn cases() -> Vec<Case> {
    // Each one's gradient runs the other.
    let fft = |shape: &[usize], first: usize, end: usize| {
        check(
            &format!("fft over {first}..{end}"),
            &[shape],
            move |x| x[0].fft(first..end),
            move |x| reference::fourier(&x[0], first..end, -1.0),
        )
    };
    let lengths = Case::new("fft lengths", |_| {
        let found = [0, 1, 7, 48, 97, 151, 4099].map(fast_length);
        ensure!(found == [1, 1, 8, 48, 100, 160, 4320], "the fast lengths are {found:?}");
        Ok(())
    });
    vec![
        lengths,
        fft(&[3, 1, 1, 2], 1, 3),
        fft(&[2, 48, 48, 1, 2], 1, 3),
        fft(&[2, 128, 1, 1, 6], 1, 3),
        fft(&[2, 3, 5, 7, 4], 0, 4),
        fft(&[384, 2], 0, 1),
        fft(&[2, 225, 2], 1, 2),
        fft(&[1, 4096, 2], 1, 2),
        fft(&[2, 11 * 17, 4], 1, 2),
        fft(&[2, 97, 2 * 151, 2], 1, 3),
        fft(&[2, 37 * 41, 4], 1, 2),
        fft(&[4099, 2], 0, 1),
        check(
            "ifft",
            &[&[2, 6, 35, 3, 4]],
            |x| x[0].ifft(1..3),
            |x| reference::fourier(&x[0], 1..3, 1.0),
        ),
    ]
}
