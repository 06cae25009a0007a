//! Readings that are taken a few trajectories at a time, so that they may be larger than memory.

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;

use super::{Dataset, LazyDataset, Readings};

/// The values of the result that one of the [`parts`](LazyReadings::parts) stands for.
const PART_VALUES: usize = 1 << 23;

/// [`Readings`], or a dataset that is NaN where nothing was seen.
#[derive(Clone)]
pub struct LazyReadings<'a> {
    samples: usize,
    /// The values in one trajectory of the result.
    size: usize,
    read: Rc<dyn Fn(Range<usize>) -> Result<Readings> + 'a>,
}

impl From<Readings> for LazyReadings<'_> {
    fn from(mut readings: Readings) -> Self {
        let all = std::mem::take(&mut readings.samples);
        let size = readings.grid.extents().iter().product::<usize>() * readings.fields.len();
        let samples = all.len();
        let read = move |part: Range<usize>| {
            let labels = readings.labels.of_samples(part.clone(), samples);
            Ok(Readings { samples: all[part].to_vec(), labels, ..readings.clone() })
        };
        Self { samples, size, read: Rc::new(read) }
    }
}

impl From<&Readings> for LazyReadings<'_> {
    fn from(readings: &Readings) -> Self {
        readings.clone().into()
    }
}

impl<'a> From<LazyDataset<'a>> for LazyReadings<'a> {
    fn from(data: LazyDataset<'a>) -> Self {
        let (samples, size) = (data.samples(), data.trajectory_size());
        Self {
            samples,
            size,
            read: Rc::new(move |part| Ok(Readings::from(&data.subset(part).load()?))),
        }
    }
}

impl<'a> From<&'a Dataset> for LazyReadings<'a> {
    fn from(data: &'a Dataset) -> Self {
        LazyDataset::from(data).into()
    }
}

impl LazyReadings<'_> {
    /// The number of trajectories.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// The same readings, to be filled in at other `times`, which must span them.
    pub fn at_times(self, times: Vec<f64>) -> Result<Self> {
        let size = self.size / self.first_part()?.grid.times.len() * times.len();
        let read = Rc::new(move |part| (self.read)(part)?.at_times(times.clone()));
        Ok(Self { samples: self.samples, size, read })
    }

    /// Reads all of them, in parts of a size that depends only on their shape. There is at least one.
    pub fn parts(&self) -> impl Iterator<Item = Result<Readings>> {
        let most = (PART_VALUES / self.size.max(1)).max(1);
        let count = self.samples.div_ceil(most).max(1);
        let start = move |part: usize| part * self.samples / count;
        (0..count).map(move |part| (self.read)(start(part)..start(part + 1)))
    }

    /// The first of its [`parts`](Self::parts), which stands for all where a method is chosen.
    pub fn first_part(&self) -> Result<Readings> {
        self.parts().next().expect("there is a part")
    }
}
