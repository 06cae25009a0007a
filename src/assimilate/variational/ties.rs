//! Which jobs share their parameters.
//!
//! Each job keeps its own copy of a shared value. The copies start equal and stay so, because each
//! takes the mean of their gradients. Jobs that share anything are one descent.

use std::ops::Range;

use ndarray::{Array1, Array2, Axis, s};

#[derive(Clone, Copy)]
pub(super) struct Ties {
    /// See [`Control::parts`](super::Control::parts).
    ends: [usize; 3],
    /// How many consecutive jobs share each part.
    counts: [usize; 3],
}

impl Ties {
    /// A sample has so many `windows`, and `together` so many jobs share what all samples do.
    pub fn new(ends: [usize; 3], windows: usize, together: usize) -> Self {
        let of_sample = if ends[2] > ends[0] { windows } else { 1 };
        Self { ends, counts: [1, of_sample, if ends[2] > ends[1] { together } else { of_sample }] }
    }

    /// The jobs of one descent.
    pub fn group(self) -> usize {
        self.counts[2]
    }

    /// Each part of a control, with how many jobs share it.
    fn parts(self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let [own, of_sample, all] = self.ends;
        [0..own, own..of_sample, of_sample..all].into_iter().zip(self.counts)
    }

    /// How many jobs share each value of a control.
    pub fn counts(self) -> Array1<f64> {
        self.parts().flat_map(|(part, count)| part.map(move |_| count as f64)).collect()
    }

    /// The first value of a control that two jobs of a group share. They share all after it too.
    pub fn first_shared(self, a: usize, b: usize) -> usize {
        let mut parts = self.parts().filter(|(_, count)| a / count == b / count);
        parts.next().map_or(self.ends[2], |(part, _)| part.start)
    }

    /// `[job, control]` with the copies of each value replaced by their mean.
    pub fn mean(self, mut rows: Array2<f64>) -> Array2<f64> {
        for (part, count) in self.parts().filter(|own| own.1 > 1) {
            for mut copies in rows.slice_mut(s![.., part]).axis_chunks_iter_mut(Axis(0), count) {
                let mean = copies.mean_axis(Axis(0)).expect("there are copies");
                copies.assign(&mean);
            }
        }
        rows
    }

    /// The same with their sum.
    pub fn sum(self, rows: Array2<f64>) -> Array2<f64> {
        self.mean(rows) * self.counts()
    }

    /// Draws of the background, from independent `normals` `[job, control]`.
    pub fn draws(self, normals: Array2<f64>) -> Array2<f64> {
        self.mean(normals) * self.counts().sqrt()
    }
}
