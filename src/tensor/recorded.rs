//! Repeats a step without the host working it out again.

use super::Tensor;
use crate::gpu::Recording;

/// A step that is recorded on its second run and replayed from then on, with new inputs. The first
/// run is left to choose and check its kernels.
///
/// The step must leave its results in tensors that it updates in place, and depend on nothing else
/// that changes but its inputs. One that reads from the device is run in full each time.
#[derive(Default)]
pub struct Recorded {
    /// The shapes of the latest inputs.
    shapes: Option<Vec<Vec<usize>>>,
    /// With the tensors from which it reads its inputs.
    recording: Option<(Recording, Vec<Tensor>)>,
}

impl Recorded {
    /// Does `step` on `inputs`, of which there is at least one.
    pub fn run(&mut self, inputs: &[Tensor], step: impl FnOnce(&[Tensor])) {
        let gpu = inputs[0].gpu();
        let shapes = Some(Vec::from_iter(inputs.iter().map(|input| input.shape.clone())));
        if self.shapes != shapes {
            *self = Self { shapes, recording: None };
            return step(inputs);
        }
        let fill = |own: &[Tensor]| {
            gpu.copy(inputs.iter().zip(own).map(|(from, to)| [&from.buffer, &to.buffer]));
        };
        if let Some((recording, own)) = &self.recording {
            fill(own);
            return gpu.replay(recording);
        }
        let own = Vec::from_iter(inputs.iter().map(|input| input.empty_as(input.shape())));
        fill(&own);
        self.recording = gpu.recording(|| step(&own)).map(|recording| (recording, own));
    }
}
