//! Strided views of tensors, and the launch of the elementwise kernel over them.

use serde_json::json;

use crate::gpu::Shader;
use crate::tensor::{DType, Tensor};

/// What the kernel's parameters have room for, after neighbouring axes are merged.
const MAX_RANK: usize = 8;

/// Elements of a tensor picked by an offset and a stride per axis.
#[derive(Clone)]
pub(super) struct View<'a> {
    tensor: &'a Tensor,
    offset: isize,
    /// The extent and stride of each axis.
    axes: Vec<(usize, isize)>,
}

impl<'a> View<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        let mut stride = 1;
        let mut axes = vec![(0, 0); tensor.shape().len()];
        for (axis, &extent) in axes.iter_mut().zip(tensor.shape()).rev() {
            *axis = (extent, stride);
            stride *= extent as isize;
        }
        Self { tensor, offset: 0, axes }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|&(extent, _)| extent).collect()
    }

    /// Repeats the view up to `shape`, by NumPy's rules.
    pub fn broadcast(mut self, shape: &[usize]) -> Self {
        let added = shape.len().saturating_sub(self.axes.len());
        self.axes.splice(0..0, vec![(1, 0); added]);
        for (axis, &extent) in self.axes.iter_mut().zip(shape) {
            if axis.0 == 1 {
                *axis = (extent, 0);
            }
        }
        assert_eq!(self.shape(), shape, "cannot broadcast {:?}", self.tensor);
        self
    }

    /// Keeps `count` indices of `axis`: `start`, `start + step`, and so on.
    pub fn slice(mut self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let (extent, stride) = self.axes[axis];
        let last = start as isize + (count as isize - 1) * step;
        assert!(
            count == 0 || (start < extent && (0..extent as isize).contains(&last)),
            "indices {start} to {last} are outside axis {axis} of {:?}",
            self.tensor
        );
        self.offset += start as isize * stride;
        self.axes[axis] = (count, stride * step);
        self
    }

    pub fn reversed(self, axis: usize) -> Self {
        let extent = self.axes[axis].0;
        self.slice(axis, extent - 1, extent, -1)
    }

    pub fn permute(mut self, order: &[usize]) -> Self {
        let complete = (0..self.axes.len()).all(|axis| order.contains(&axis));
        assert!(complete && order.len() == self.axes.len(), "{order:?} for {:?}", self.tensor);
        self.axes = order.iter().map(|&axis| self.axes[axis]).collect();
        self
    }

    /// Copies the viewed elements into a tensor of their own.
    pub fn gather(self) -> Tensor {
        let out = self.tensor.empty_as(&self.shape());
        View::of(&out).assign(self);
        out
    }

    /// Overwrites the viewed elements.
    pub fn assign(self, source: View<'_>) {
        self.compute("copy", &[source], [0.0; 2]);
    }

    /// Overwrites the viewed elements with `op` of `inputs` and the constants alpha and beta.
    pub fn compute(self, op: &str, inputs: &[View<'_>], [alpha, beta]: [f64; 2]) {
        let mut operands = [None, None, None, Some(&self)];
        for (operand, input) in operands.iter_mut().zip(inputs) {
            assert_eq!(input.shape(), self.shape(), "{op} of mismatched shapes");
            assert_eq!(input.tensor.dtype(), self.tensor.dtype(), "{op} of mismatched types");
            *operand = Some(input);
        }
        let mut walk = Walk::over(operands, &self.shape());
        let [a, b, c, out] = walk.widen();
        let count = walk.extents[..walk.rank].iter().product::<usize>();
        let is_wide = out && self.tensor.dtype() == DType::F32;
        let [team, each] = self.tensor.gpu().streaming_team(count, is_wide);
        let defines = json!({
            "team": team,
            "each": each,
            "op": op,
            "dtype": self.tensor.dtype(),
            "inputs": inputs.len(),
            "rank": walk.rank,
            "vectors": { "a": a, "b": b, "c": c, "out": out },
        });
        let mut launch = self.tensor.gpu().launch_own(Shader::new("elementwise.wgsl", defines));
        for (name, input) in ["a_in", "b_in", "c_in"].into_iter().zip(inputs) {
            launch = launch.bind(name, input.tensor);
        }
        launch
            .bind("out", self.tensor)
            .set("count", count)
            .set("alpha", alpha)
            .set("beta", beta)
            .set("offsets", walk.offsets)
            .set("strides", walk.strides)
            .set("extents", walk.extents)
            .groups(count.div_ceil(team * each));
    }
}

/// A joint walk over three inputs and an output, innermost axis first.
struct Walk {
    rank: usize,
    extents: [usize; MAX_RANK],
    strides: [[isize; 4]; MAX_RANK],
    offsets: [isize; 4],
}

impl Walk {
    /// Merges axes wherever every operand allows, since each costs the kernel a division.
    fn over(operands: [Option<&View<'_>>; 4], shape: &[usize]) -> Self {
        let offsets = operands.map(|view| view.map_or(0, |view| view.offset));
        let mut walk =
            Self { rank: 1, extents: [1; MAX_RANK], strides: Default::default(), offsets };
        for (axis, &extent) in shape.iter().enumerate().rev().filter(|(_, extent)| **extent != 1) {
            let strides = operands.map(|view| view.map_or(0, |view| view.axes[axis].1));
            let last = walk.rank - 1;
            if walk.extents[last] == 1 {
                (walk.extents[last], walk.strides[last]) = (extent, strides);
            } else if strides == walk.strides[last].map(|step| step * walk.extents[last] as isize) {
                walk.extents[last] *= extent;
            } else {
                (walk.extents[walk.rank], walk.strides[walk.rank]) = (extent, strides);
                walk.rank += 1;
            }
        }
        walk
    }

    /// Goes four elements at a time if alignment allows, and says which operands are vectors.
    fn widen(&mut self) -> [bool; 4] {
        let inner = self.strides[0];
        let aligned = |operand: usize| {
            self.offsets[operand] % 4 == 0
                && self.strides[1..].iter().all(|strides| strides[operand] % 4 == 0)
        };
        let wide: [bool; 4] =
            std::array::from_fn(|operand| inner[operand] == 1 && aligned(operand));
        let possible = (0..3).all(|input| wide[input] || inner[input] == 0);
        if !(possible && wide[3] && self.extents[0].is_multiple_of(4)) {
            return [false; 4];
        }
        self.extents[0] /= 4;
        for operand in (0..4).filter(|&operand| wide[operand]) {
            self.offsets[operand] /= 4;
            self.strides[1..].iter_mut().for_each(|strides| strides[operand] /= 4);
        }
        wide
    }
}
